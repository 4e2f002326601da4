// The Moore-24 automaton: the twin of backends/cpu/moore.py, which explains the method.
//
// Several blocks share a run, and a run passes through phases. In a launch of `advance`, each block
// does its share of its run's phase. The last block to finish then plans the next phase, so the
// host only has to launch again. While phases are small, that block also goes on with them alone.
// No block ever waits for another.
//
// Needs THREADS, PROGRESS_WORDS, BINS, SEGMENT, CLOSED, NOISE_BITS, PILOT_STRIDE, FAMILY and
// GOLDEN_STEP.

// Scores are kept as their bits, which sort as they do.
constexpr u32 LEAST_SCORE = 0x00800000u, VOID_PEAK = 0x7f800000u;
constexpr u32 LAST_NOISE = (1 << NOISE_BITS) - 1;
// What a block does alone in one launch. This keeps a launch far shorter than a watchdog allows.
constexpr u32 SMALL_PHASE = 16 * THREADS, MAX_PHASES = 256;

enum Phase : u32 { START, NEW_STAGE, NEW_ZONE, SCORE, NARROW, TAKE, DEVELOP, FINISHED };

// What a run's blocks are to do. It changes only between phases, and starts as zeros.
struct Plan {
    Phase phase;
    u32 runs_done, step, zone, attempt;
    u32 placed, owed;    // Cells that the run has so far, and that the zone still wants.
    u32 developed;       // Those of its cells that the state shows: all from earlier attempts.
    u32 is_short;        // Whether this attempt leaves any zone short.
    u32 floor, stride;   // SCORE lists what reaches `floor`, in every `stride`th segment.
    u32 listed;          // The length of that list.
    u32 low, high, rank; // NARROW seeks the key of this rank, from the top, among those in range.
    u32 tie_rule;        // Keys are scores, then second draws, then cells.
    u32 is_clean;        // All keys from `low` up can be taken, with no tie to break.
};

// What the blocks of one run share.
struct Progress {
    Plan plan;
    u32 blocks_done, listed, highest, placed;
    u32 bins[BINS];
};
static_assert(sizeof(Progress) <= 4 * PROGRESS_WORDS && BINS % THREADS == 0);

// As MooreWorld, with the peaks before noise that every run starts from.
struct World {
    u32 rows, columns, segments, steps, zones, parcel, developable;
    u64 seed;
    const uint4* state;
    const float *peaks, *surfaces, *weights, *noise;
    const int* stage_of_step;
    const u16* zone;
    const i64* zone_segments;
    u32 top;
};

// One run's arrays.
struct Run {
    u32 number;
    Progress* progress;
    uint4* state;
    float* peaks;
    u32 *cells, *keys, *picks;
    i64 *quotas, *ends;
};

// Finds the scores before noise in a segment, and returns the highest.
__device__ inline float find_bases(const float* surface, const uint4* state, const float* weights,
                                   u32 segment, float (&bases)[SEGMENT]) {
    const uint4 packed = state[segment];
    const u32 counts[4] = {packed.x, packed.y, packed.z, packed.w};
    float peak = 0;
#pragma unroll
    for (int quad = 0; quad < 4; ++quad) {
        const float4 four = ((const float4*)surface)[4 * segment + quad];
        const float suitability[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int at = 0; at < 4; ++at) {
            const float weight = weights[min(counts[quad] >> 8 * at & 255, CLOSED - 1u)];
            peak = max(peak, bases[4 * quad + at] = suitability[at] * weight);
        }
    }
    return peak;
}

extern "C" __global__ void find_peaks(const float* surfaces, const int* stage_of_step,
                                      const uint4* state, const float* weights, u32 segments,
                                      float* peaks) {
    const float* surface = surfaces + (i64)stage_of_step[0] * segments * SEGMENT;
    float bases[SEGMENT];
    if (grid_thread() < segments)
        peaks[grid_thread()] = find_bases(surface, state, weights, grid_thread(), bases);
}

// A cell's noise. The cells of its row that come before `parcel_end` have the same.
__device__ inline float noise_at(const World& world, const Run& run, const Plan& plan, u32 cell,
                                 u32& parcel_end) {
    const u32 side = world.parcel, family = run.number / FAMILY;
    u32 draw;
    if (side) {
        const u32 column = cell % world.columns, shifted = column + family / side % side;
        const u32 down = (world.top + cell / world.columns + family % side) / side;
        const u32 across = shifted / side;
        parcel_end = cell + min(side - shifted % side, world.columns - column);
        draw = philox(world.seed, down, across, family, ~0u).x + run.number % FAMILY * GOLDEN_STEP;
    } else {
        const u32 in_region = world.top * world.columns + cell;
        draw = philox(world.seed, in_region, plan.step, run.number, plan.attempt).x;
    }
    return world.noise[draw >> (32 - NOISE_BITS)];
}

// Lists the zone's cells in a segment that score `floor` or more, and returns their highest key.
__device__ inline u32 score(const World& world, const Run& run, const Plan& plan, u32 segment) {
    const float floor = __uint_as_float(plan.floor);
    if (run.peaks[segment] < floor) return 0;
    const float most_noise = world.noise[LAST_NOISE];
    const float* surface =
        world.surfaces + (i64)world.stage_of_step[plan.step] * world.segments * SEGMENT;
    float bases[SEGMENT], peak = 0;
    const float highest_base = find_bases(surface, run.state, world.weights, segment, bases);
    u32 hopeful = 0;
#pragma unroll
    for (int at = 0; at < SEGMENT; ++at) {
        const float bound = bases[at] * most_noise;
        hopeful |= (bound >= floor) << at;
        peak = max(peak, bound >= floor ? 0 : bound);
    }

    u32 cells[SEGMENT], keys[SEGMENT], count = 0, highest = 0, parcel_end = 0;
    for (float noise = 0; hopeful; hopeful &= hopeful - 1) {
        const u32 cell = segment * SEGMENT + __ffs(hopeful) - 1;
        if (cell >= parcel_end) noise = noise_at(world, run, plan, cell, parcel_end);
        // Read again, since a varying index would move `bases` out of the registers.
        const float value = surface[cell] * world.weights[((const u8*)run.state)[cell]] * noise;
        peak = max(peak, value);
        if (value < floor || (world.zones > 1 && world.zone[cell] != plan.zone)) continue;
        cells[count] = cell, keys[count++] = __float_as_uint(value);
        highest = max(highest, __float_as_uint(value));
    }
    // A parcel keeps its noise for the whole run, so its scores bound those of later steps.
    run.peaks[segment] = world.parcel ? peak : highest_base * most_noise;
    const u32 first = count ? atomicAdd(&run.progress->listed, count) : 0;
    for (u32 at = 0; at < count; ++at)
        run.cells[first + at] = cells[at], run.keys[first + at] = keys[at];
    return highest;
}

// Counts a new cell into its window, and voids the peaks there if there are any.
__device__ inline void develop(const World& world, const Run& run, u32 cell) {
    const u32 row = cell / world.columns, column = cell % world.columns;
    const u32 left = column - min(column, 2u), width = min(column + 3, world.columns) - left;
    for (u32 near = row - min(row, 2u); near < min(row + 3, world.rows); ++near) {
        const u32 first = near * world.columns + left, last = first + width - 1;
        u64 ones = 0x0101010101ull >> 8 * (5 - width);
        if (near == row) ones += (u64)CLOSED << 8 * (column - left);
        u64* words = (u64*)run.state + first / 8;
        atomicAdd(words, ones << 8 * (first % 8));
        if (last / 8 != first / 8) atomicAdd(words + 1, ones >> 8 * (8 - first % 8));
        if (run.peaks)
            run.peaks[first / SEGMENT] = run.peaks[last / SEGMENT] = __uint_as_float(VOID_PEAK);
    }
}

// Picks a listed cell if it is above the cut. If it ties at the cut, it gets its next key.
__device__ inline void take(const World& world, const Run& run, const Plan& plan, u32 at) {
    const u32 key = run.keys[at], cell = run.cells[at];
    if (key > plan.low - plan.is_clean) run.picks[atomicAdd(&run.progress->placed, 1u)] = cell;
    if (plan.is_clean) return;
    if (key != plan.low) run.keys[at] = 0;
    else if (plan.tie_rule) run.keys[at] = cell + 1;
    else run.keys[at] = philox(world.seed, cell, plan.step, run.number, plan.attempt).y | 1;
}

// Each bin covers 2^this keys, from `high` down.
__device__ inline int bin_shift(const Plan& plan) {
    return max(0, __clz(BINS - 1) - __clz(plan.high - plan.low));
}

// The segments or listed cells that a phase goes through.
__device__ inline u32 items_in(const World& world, const Plan& plan) {
    if (plan.phase == START || plan.phase == NEW_STAGE) return world.segments;
    if (plan.phase == NARROW || plan.phase == TAKE) return plan.listed;
    if (plan.phase == DEVELOP) return plan.placed - plan.developed;
    if (plan.phase != SCORE) return 0;
    const i64* span = world.zone_segments + 2 * plan.zone;
    return (span[1] - span[0] + plan.stride - 1) / plan.stride;
}

// One block's share of a phase.
__device__ inline void work(const World& world, const Run& run, const Plan& plan, u32 block,
                            u32 blocks) {
    __shared__ u32 bins[BINS];
    const i64 items = items_in(world, plan), stride = blocks * THREADS;
    const u32 first = block * THREADS + threadIdx.x;
    if (block * THREADS >= items) return;
    if (plan.phase == START) {
        for (i64 at = first; at < items; at += stride) {
            run.state[at] = world.state[at];
            run.peaks[at] = world.peaks[at] * world.noise[LAST_NOISE];
        }
    } else if (plan.phase == NEW_STAGE) {
        for (i64 at = first; at < items; at += stride) run.peaks[at] = __uint_as_float(VOID_PEAK);
    } else if (plan.phase == SCORE) {
        const u32 start = world.zone_segments[2 * plan.zone];
        u32 highest = 0;
        for (i64 at = first; at < items; at += stride)
            highest = max(highest, score(world, run, plan, start + at * plan.stride));
        highest = warp_reduce(highest, Most());
        if (lane_index() == 0 && highest) atomicMax(&run.progress->highest, highest);
    } else if (plan.phase == NARROW) {
        for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS) bins[bin] = 0;
        __syncthreads();
        const u32 low = plan.low, high = plan.high, shift = bin_shift(plan);
        for (i64 at = first; at < items; at += stride)
            if (const u32 key = run.keys[at]; low <= key && key <= high)
                atomicAdd(&bins[(high - key) >> shift], 1u);
        __syncthreads();
        for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS)
            if (bins[bin]) atomicAdd(&run.progress->bins[bin], bins[bin]);
    } else if (plan.phase == DEVELOP) {
        for (i64 at = first; at < items; at += stride)
            develop(world, run, run.picks[plan.developed + at]);
    } else {
        for (i64 at = first; at < items; at += stride) take(world, run, plan, at);
    }
}

// With a whole block: narrows the range to the bin that holds the key sought, and empties the bins.
__device__ inline void choose_bin(u32* bins, Plan& plan) {
    constexpr u32 EACH = BINS / THREADS;
    const u32 rank = plan.rank, shift = bin_shift(plan), first = threadIdx.x * EACH;
    u32 count = 0, total;
    for (u32 bin = first; bin < first + EACH; ++bin) count += bins[bin];
    u32 above = block_prefix(count, total);
    for (u32 bin = first; bin < first + EACH; ++bin) {
        if (above < rank && rank <= above + bins[bin]) {
            plan.rank = rank - above;
            plan.is_clean = plan.rank == bins[bin];
            plan.high -= bin << shift;
            plan.low = plan.high - min(plan.high - plan.low, (1u << shift) - 1);
        }
        above += bins[bin], bins[bin] = 0;
    }
    __syncthreads();
}

__device__ inline void plan_score(Plan& plan, u32 floor, u32 stride) {
    plan.phase = SCORE, plan.floor = floor, plan.stride = stride;
}

__device__ inline void plan_narrow(Plan& plan, u32 low, u32 high, u32 rank) {
    plan.phase = NARROW, plan.low = low, plan.high = high, plan.rank = rank;
}

// Moves on to the next attempt, step or run.
__device__ inline void end_attempt(const World& world, const Run& run, Plan& plan) {
    const bool goes_on = plan.is_short && plan.placed > plan.developed;
    plan.phase = NEW_ZONE, plan.developed = plan.placed, plan.is_short = false;
    plan.attempt = goes_on ? plan.attempt + 1 : 0;
    if (goes_on) return;
    run.ends[plan.step++] = plan.placed;
    if (plan.step == world.steps) plan.phase = START, ++plan.runs_done;
    else if (world.stage_of_step[plan.step] != world.stage_of_step[plan.step - 1])
        plan.phase = NEW_STAGE;
}

// The step's quota becomes what is still owed. After the last zone, the new cells are developed.
__device__ inline void end_zone(const World& world, const Run& run, Plan& plan) {
    run.quotas[plan.step * world.zones + plan.zone] = plan.owed;
    plan.phase = NEW_ZONE, plan.is_short |= plan.owed > 0;
    if (++plan.zone < world.zones) return;
    plan.zone = 0;
    if (plan.placed > plan.developed && (plan.is_short || plan.step + 1 < world.steps))
        plan.phase = DEVELOP;
    else end_attempt(world, run, plan);
}

__device__ inline void plan_after_score(const World& world, const Run& run, Plan& plan) {
    const u32 listed = plan.listed = atomicExch(&run.progress->listed, 0u);
    const u32 highest = atomicExch(&run.progress->highest, 0u);
    plan.tie_rule = 0;
    if (plan.stride > 1) {
        const float share = float(plan.owed) / PILOT_STRIDE;
        const u32 rank = u32(share + 12 * sqrtf(share)) + 16;
        if (listed > rank) plan_narrow(plan, plan.floor, highest, rank);
        else plan_score(plan, LEAST_SCORE, 1);
    } else if (listed > plan.owed) {
        plan_narrow(plan, plan.floor, highest, plan.owed);
    } else if (listed < plan.owed && plan.floor > LEAST_SCORE) {
        plan_score(plan, LEAST_SCORE, 1);
    } else if (listed) {
        plan.phase = TAKE, plan.low = plan.floor, plan.is_clean = true;
    } else {
        end_zone(world, run, plan);
    }
}

// With one thread, once all blocks have finished a phase.
__device__ inline void plan_next(const World& world, const Run& run, Plan& plan) {
    if (plan.phase == SCORE) return plan_after_score(world, run, plan);
    if (plan.phase == NARROW) {
        if (!plan.is_clean && plan.low < plan.high) return;
        if (plan.stride > 1) plan_score(plan, plan.low, 1);
        else plan.phase = TAKE;
        return;
    }
    if (plan.phase == DEVELOP) return end_attempt(world, run, plan);
    if (plan.phase == START) plan.step = plan.placed = plan.developed = run.progress->placed = 0;
    if (plan.phase == TAKE) {
        ++plan.tie_rule;
        if (!plan.is_clean) return plan_narrow(plan, 1, ~0u, plan.rank);
        const u32 taken = min(plan.listed, plan.owed);
        plan.placed += taken, plan.owed -= taken;
        return end_zone(world, run, plan);
    }
    const i64* quota = run.quotas + plan.step * world.zones + plan.zone;
    const i64 left_over = plan.step && !plan.attempt ? *(quota - world.zones) : 0;
    plan.owed = min(*quota + left_over, (i64)world.developable);
    if (plan.owed) plan_score(plan, LEAST_SCORE, PILOT_STRIDE);
    else end_zone(world, run, plan);
}

// The blocks form `teams` of equal size. Team t makes runs t, t + teams, and so on, and then adds
// one to `teams_done`. `progress`, `states`, `peaks` and `lists` have a row for each team.
extern "C" __global__ void __launch_bounds__(THREADS)
advance(u32 rows, u32 columns, u32 segments, u32 steps, u32 zones, u32 parcel, u32 developable,
        u64 seed, const uint4* start_state, const float* start_peaks, const float* surfaces,
        const float* weights, const float* noise, const int* stage_of_step, const u16* zone,
        const i64* zone_segments, const i64* numbers, u32 runs, u32 teams, u32* progress,
        uint4* states, float* peaks, u32* lists, i64* quotas, u32* picks, i64 most_picks, i64* ends,
        u32* teams_done) {
    __shared__ Plan plan;
    __shared__ bool is_last;
    const World world = {rows, columns, segments, steps, zones, parcel, developable, seed,
                         start_state, start_peaks, surfaces, weights, noise, stage_of_step,
                         zone, zone_segments, 0};
    const i64 team = blockIdx.x % teams;
    u32 block = blockIdx.x / teams, blocks = gridDim.x / teams;
    Run run;
    run.progress = (Progress*)(progress + team * PROGRESS_WORDS);
    run.state = states + team * segments, run.peaks = peaks + team * segments;
    run.cells = lists + 2 * team * developable, run.keys = run.cells + developable;
    if (threadIdx.x == 0) plan = run.progress->plan;
    __syncthreads();
    if (plan.phase == FINISHED) return;

    for (u32 phases = 1;; ++phases, block = 0, blocks = 1) {
        const i64 row = team + (i64)plan.runs_done * teams;
        run.number = numbers[row], run.picks = picks + row * most_picks;
        run.quotas = quotas + row * steps * zones, run.ends = ends + row * steps;
        work(world, run, plan, block, blocks);
        // The fences let the last block see all that the others wrote.
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            is_last = blocks == 1 || atomicAdd(&run.progress->blocks_done, 1u) == blocks - 1;
            __threadfence();
        }
        const bool narrows = plan.phase == NARROW;
        __syncthreads();
        if (!is_last) return;
        if (narrows) choose_bin(run.progress->bins, plan);
        if (threadIdx.x == 0) {
            plan_next(world, run, plan);
            if (team + (i64)plan.runs_done * teams >= runs)
                plan.phase = FINISHED, atomicAdd(teams_done, 1u);
            run.progress->plan = plan, run.progress->blocks_done = 0;
        }
        __syncthreads();
        if (plan.phase == FINISHED || phases == MAX_PHASES || items_in(world, plan) > SMALL_PHASE)
            return;
    }
}

// The next two serve one run on one tile.
extern "C" __global__ void develop_cells(u32 rows, u32 columns, const u32* cells, u32 count,
                                         uint4* state) {
    World world = {rows, columns};
    Run run = {0, nullptr, state};
    if (grid_thread() < count) develop(world, run, cells[grid_thread()]);
}

// Writes each cell's score, or 0 if it is under its zone's floor. `sampled` gets those of every
// PILOT_STRIDEth segment, whatever they are.
extern "C" __global__ void score_cells(u32 top, u32 columns, u32 cells, u32 zones, u32 parcel,
                                       u64 seed, u32 number, u32 step, u32 attempt, const u8* state,
                                       const float* surface, const float* weights,
                                       const float* noise, const u16* zone, const float* floors,
                                       float* scores, float* sampled) {
    if (grid_thread() >= cells) return;
    const u32 cell = grid_thread(), segment = cell / SEGMENT;
    World world = {};
    world.top = top, world.columns = columns, world.parcel = parcel;
    world.seed = seed, world.noise = noise;
    Plan plan = {};
    plan.step = step, plan.attempt = attempt;
    u32 parcel_end;
    float score = surface[cell] * weights[min((u32)state[cell], CLOSED - 1u)];
    if (score > 0) score *= noise_at(world, Run{number}, plan, cell, parcel_end);
    scores[cell] = score >= floors[zones > 1 ? zone[cell] : 0] ? score : 0;
    if (segment % PILOT_STRIDE == 0)
        sampled[segment / PILOT_STRIDE * SEGMENT + cell % SEGMENT] = score;
}

// Calls visit(run, step, cell) for every new cell. Each step of each run has as many blocks.
template <class Visit>
__device__ inline void for_each_pick(const u32* picks, i64 most_picks, const i64* ends, u32 runs,
                                     u32 steps, Visit visit) {
    const u32 blocks = gridDim.x / (runs * steps), slot = blockIdx.x / blocks;
    const u32 run = slot / steps, step = slot % steps;
    const i64 first = (step ? ends[slot - 1] : 0) + blockIdx.x % blocks * THREADS + threadIdx.x;
    for (i64 at = first; at < ends[slot]; at += blocks * THREADS)
        visit(run, step, picks[run * most_picks + at]);
}

extern "C" __global__ void tally(const u32* picks, i64 most_picks, const i64* ends, u32 runs,
                                 u32 steps, u32* counts, u32* step_sum) {
    for_each_pick(picks, most_picks, ends, runs, steps, [=](u32, u32 step, u32 cell) {
        atomicAdd(&counts[cell], 1u);
        if (step) atomicAdd(&step_sum[cell], step);
    });
}

extern "C" __global__ void count_by_label(const u32* picks, i64 most_picks, const i64* ends,
                                          u32 runs, u32 steps, const u8* labels, u32 label_bytes,
                                          u32 label_count, u32* counts) {
    for_each_pick(picks, most_picks, ends, runs, steps, [=](i64 run, u32 step, u32 cell) {
        const u32 label = label_bytes == 1 ? labels[cell] : ((const u16*)labels)[cell];
        if (label < label_count) atomicAdd(&counts[(run * label_count + label) * steps + step], 1u);
    });
}
