// The Moore-24 automaton: the twin of backends/cpu/moore.py, which explains the method.
// Here a peak bounds P x neighbourhood_weight alone, since draws are cheap.
// One block takes a run from its first step to its last. Needs THREADS, SEGMENT, CLOSED,
// NOISE_BITS, PILOT_STRIDE, FAMILY and GOLDEN_STEP.

constexpr u32 LEAST_SCORE = 0x00800000u, VOID_PEAK = 0x7f800000u;
constexpr int QUADS = SEGMENT / 4;

struct Run {
    u64 seed;
    u32 number, step, attempt, rows, columns;
    u32 parcel, parcels_above, parcels_left;
    int zone;  // Negative when there is only one.
    u32 first_segment, last_segment;
    const float *surface, *neighbourhood_weight, *noise;
    const u16* zones;
    u32* state;  // Four cells a word.
    float* peaks;
    u32 *segments, *cells, *keys;

    __device__ uint4 draw(u32 cell) const { return philox(seed, cell, step, number, attempt); }

    __device__ u32 noise_draw(u32 cell) const {
        if (!parcel) return draw(cell).x;
        const u32 down = (cell / columns + parcels_above) / parcel;
        const u32 across = (cell % columns + parcels_left) / parcel;
        return philox(seed, down, across, number / FAMILY, ~0u).x + number % FAMILY * GOLDEN_STEP;
    }
};

// P x neighbourhood_weight for four cells; returns the best of their whole segment.
__device__ inline float find_bases(const float* surface, const u32* state, const float* neighbourhood_weight,
                                   u32 quad, float (&bases)[4]) {
    const u32 counts = state[quad];
    const float4 four = ((const float4*)surface)[quad];
    const float suitability[4] = {four.x, four.y, four.z, four.w};
    float peak = 0;
#pragma unroll
    for (int at = 0; at < 4; ++at) {
        const u32 count = counts >> 8 * at & 255;
        bases[at] = count < CLOSED ? suitability[at] * neighbourhood_weight[count] : 0;
        peak = max(peak, bases[at]);
    }
    for (int offset = 1; offset < QUADS; offset *= 2)
        peak = max(peak, __shfl_xor_sync(ALL_LANES, peak, offset));
    return peak;
}

extern "C" __global__ void find_peaks(const float* surface, const u32* state, const float* neighbourhood_weight,
                                      i64 segments, float* peaks) {
    const u32 quad = min(grid_thread(), segments * QUADS - 1);
    float bases[4];
    const float peak = find_bases(surface, state, neighbourhood_weight, quad, bases);
    if (quad % QUADS == 0) peaks[quad / QUADS] = peak;
}

// Reserves up to 7 places a lane with one atomic a warp, and returns this lane's first.
__device__ inline u32 reserve(u32* length, u32 wanted) {
    u32 before = 0, total = 0;
#pragma unroll
    for (int bit = 0; bit < 3; ++bit) {
        const u32 lanes = __ballot_sync(ALL_LANES, wanted >> bit & 1);
        before += __popc(lanes & ((1u << lane_index()) - 1)) << bit;
        total += __popc(lanes) << bit;
    }
    u32 first = 0;
    if (lane_index() == 0 && total) first = atomicAdd(length, total);
    return __shfl_sync(ALL_LANES, first, 0) + before;
}

// Lists the zone's cells that could score `floor` or more, in every `stride`th segment.
// Those that do not get the key 0; `reached` counts the others.
__device__ inline u32 score(const Run& run, u32 floor_bits, u32 stride, u32& reached) {
    __shared__ u32 live, listed;
    const float floor = __uint_as_float(floor_bits), loudest = run.noise[(1 << NOISE_BITS) - 1];
    __syncthreads();
    if (threadIdx.x == 0) live = listed = 0;
    __syncthreads();
    for (u32 group = run.first_segment; group < run.last_segment; group += 4 * THREADS * stride) {
        const u32 mine = group + 4 * threadIdx.x * stride;
        u32 found = 0;
#pragma unroll
        for (int at = 0; at < 4; ++at)
            if (mine + at * stride < run.last_segment)
                found |= (run.peaks[mine + at * stride] * loudest >= floor) << at;
        for (u32 place = reserve(&live, __popc(found)); found; found &= found - 1)
            run.segments[place++] = mine + (__ffs(found) - 1) * stride;
    }
    __syncthreads();

    const u32 quads = live * QUADS;
    for (u32 at = threadIdx.x; at - lane_index() < quads; at += THREADS) {
        const u32 segment = run.segments[min(at, quads - 1) / QUADS];
        const u32 quad = segment * QUADS + at % QUADS;
        float bases[4];
        const float peak = find_bases(run.surface, run.state, run.neighbourhood_weight, quad, bases);
        if (at < quads && at % QUADS == 0) run.peaks[segment] = peak;
        u32 found = 0;
#pragma unroll
        for (int cell = 0; cell < 4; ++cell)
            found |= (at < quads && bases[cell] * loudest >= floor &&
                      (run.zone < 0 || run.zones[4 * quad + cell] == run.zone))
                     << cell;
        u32 place = reserve(&listed, __popc(found));
#pragma unroll
        for (int cell = 0; cell < 4; ++cell)
            if (found >> cell & 1) {
                run.cells[place] = 4 * quad + cell;
                run.keys[place++] = __float_as_uint(bases[cell]);
            }
    }
    __syncthreads();

    const u32 length = listed;
    reached = 0;
#pragma unroll 2
    for (u32 at = threadIdx.x; at < length; at += THREADS) {
        const float noise = run.noise[run.noise_draw(run.cells[at]) >> (32 - NOISE_BITS)];
        const float value = __uint_as_float(run.keys[at]) * noise;
        run.keys[at] = value >= floor ? __float_as_uint(value) : 0;
        reached += value >= floor;
    }
    reached = block_reduce(reached, Sum());
    return length;
}

// A key that `wanted` reach, and whether no more do; else the highest that more reach.
// At least `wanted` keys must lie from `low` to `high`. Each pass narrows that range by a histogram.
__device__ inline u32 find_cut(const u32* keys, u32 length, u32 wanted, u32 low, u32 high,
                               bool& clean) {
    __shared__ u32 bins[THREADS], chosen_bin, chosen_count, still_wanted;
    for (;;) {
        const int shift = max(0, __clz(THREADS - 1) - __clz(high - low));
        bins[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 4
        for (u32 at = threadIdx.x; at < length; at += THREADS)
            if (low <= keys[at] && keys[at] <= high) atomicAdd(&bins[(high - keys[at]) >> shift], 1u);
        __syncthreads();
        u32 total;
        const u32 count = bins[threadIdx.x], above = block_prefix(count, total);
        if (above < wanted && wanted <= above + count)
            chosen_bin = threadIdx.x, chosen_count = count, still_wanted = wanted - above;
        __syncthreads();
        wanted = still_wanted;
        high -= chosen_bin << shift;
        low = high - min(high - low, (1u << shift) - 1);
        clean = chosen_count == wanted;
        if (clean || low == high) return low;
    }
}

// Writes the best `wanted` cells, or all that score if they are fewer, and counts them.
__device__ inline u32 pick(const Run& run, u32 wanted, u32* picks) {
    __shared__ u32 taken;
    const float share = float(wanted) / PILOT_STRIDE;
    const u32 rank = u32(share + 12 * sqrtf(share)) + 16;
    u32 floor = LEAST_SCORE, stride = PILOT_STRIDE, listed, reached;
    bool clean;
    for (;; stride = 1) {
        listed = score(run, floor, stride, reached);
        if (stride == 1 && (reached >= wanted || floor == LEAST_SCORE)) break;
        const bool can_guess = stride > 1 && reached > rank;
        floor = can_guess ? find_cut(run.keys, listed, rank, floor, VOID_PEAK, clean) : LEAST_SCORE;
    }
    wanted = min(wanted, reached);
    if (threadIdx.x == 0) taken = 0;
    __syncthreads();

    for (u32 tie_rule = 0, left = wanted; left; ++tie_rule) {
        const u32 cut = find_cut(run.keys, listed, left, tie_rule ? 1 : floor,
                                 tie_rule ? ~0u : VOID_PEAK, clean);
        for (u32 at = threadIdx.x; at - lane_index() < listed; at += THREADS) {
            const u32 key = at < listed ? run.keys[at] : 0, cell = at < listed ? run.cells[at] : 0;
            const bool chosen = key > cut - clean;
            const u32 place = reserve(&taken, chosen);
            if (chosen) picks[place] = cell;
            if (key && !clean)
                run.keys[at] = key != cut ? 0 : tie_rule ? cell + 1 : run.draw(cell).y | 1;
        }
        __syncthreads();
        left = wanted - taken;
    }
    return wanted;
}

// Counts new cells into their windows, and voids the peaks there.
__device__ inline void develop(const Run& run, const u32* cells, u32 count) {
    __syncthreads();
    for (u32 at = threadIdx.x; at < count; at += THREADS) {
        const int row = cells[at] / run.columns, column = cells[at] % run.columns;
        const int left = max(column - 2, 0), width = min(column + 3, (int)run.columns) - left;
        for (int near = max(row - 2, 0); near < min(row + 3, (int)run.rows); ++near) {
            const u32 first = near * run.columns + left, last = first + width - 1;
            u64 ones = 0x0101010101ull >> 8 * (5 - width);
            if (near == row) ones += (u64)CLOSED << 8 * (column - left);
            u64* words = (u64*)run.state + first / 8;
            atomicAdd(words, ones << 8 * (first % 8));
            if (last / 8 != first / 8) atomicAdd(words + 1, ones >> 8 * (8 - first % 8));
            run.peaks[first / SEGMENT] = __uint_as_float(VOID_PEAK);
            if (last / SEGMENT != first / SEGMENT) run.peaks[last / SEGMENT] = __uint_as_float(VOID_PEAK);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
grow(int rows, int columns, i64 segments, const uint4* start_state, const float* start_peaks,
     const float* surfaces, const int* stage_of_step, const u16* zones, const i64* zone_segments,
     int zone_count, const float* neighbourhood_weight, const float* noise, int parcel, u64 seed, int first_run,
     int runs, int steps, i64* quotas, uint4* states, float* peaks, u32* lists, i64 list_length,
     u32* picks, i64 most_picks, i64* ends) {
    // In shared memory, the run's two dozen values cost no registers.
    __shared__ Run run;
    __shared__ float shared_neighbourhood_weight[CLOSED];
    uint4* state = states + blockIdx.x * segments;
    if (threadIdx.x < CLOSED) shared_neighbourhood_weight[threadIdx.x] = neighbourhood_weight[threadIdx.x];
    if (threadIdx.x == 0) {
        run.seed = seed, run.rows = rows, run.columns = columns, run.parcel = parcel;
        run.neighbourhood_weight = shared_neighbourhood_weight, run.noise = noise, run.zones = zones;
        run.state = (u32*)state, run.peaks = peaks + blockIdx.x * segments;
        run.segments = lists + blockIdx.x * (segments + 2 * list_length);
        run.cells = run.segments + segments, run.keys = run.cells + list_length;
    }
    for (int which = blockIdx.x; which < runs; which += gridDim.x) {
        __syncthreads();
        if (threadIdx.x == 0) {
            run.number = first_run + which;
            run.parcels_above = run.number / FAMILY % max(parcel, 1);
            run.parcels_left = run.number / FAMILY / max(parcel, 1) % max(parcel, 1);
        }
#pragma unroll 4
        for (u32 at = threadIdx.x; at < segments; at += THREADS) {
            state[at] = start_state[at];
            run.peaks[at] = start_peaks[at];
        }
        u32* mine = picks + which * most_picks;
        u32 placed = 0, developed = 0;
        for (int step = 0; step < steps; ++step) {
            __syncthreads();
            if (step && stage_of_step[step] != stage_of_step[step - 1])
                for (u32 at = threadIdx.x; at < segments; at += THREADS)
                    run.peaks[at] = __uint_as_float(VOID_PEAK);
            for (int zone = 0; zone < zone_count; ++zone) {
                i64* quota = quotas + ((i64)which * steps + step) * zone_count + zone;
                u32 wanted = min(*quota, list_length);
                for (u32 attempt = 0; wanted; ++attempt) {
                    // Done only when the next choice needs it, so the last step is spared.
                    develop(run, mine + developed, placed - developed);
                    developed = placed;
                    if (threadIdx.x == 0) {
                        run.step = step, run.attempt = attempt;
                        run.zone = zone_count > 1 ? zone : -1;
                        run.first_segment = zone_segments[2 * zone];
                        run.last_segment = zone_segments[2 * zone + 1];
                        run.surface = surfaces + stage_of_step[step] * segments * SEGMENT;
                    }
                    const u32 taken = pick(run, wanted, mine + placed);
                    if (!taken) break;
                    placed += taken, wanted -= taken;
                }
                if (threadIdx.x == 0 && step + 1 < steps) quota[zone_count] += wanted;
            }
            if (threadIdx.x == 0) ends[(i64)which * steps + step] = placed;
        }
    }
}

// One block for each step of each run.
extern "C" __global__ void tally(const u32* picks, i64 most_picks, const i64* ends, int steps,
                                 u32* times, u32* step_sum) {
    const u32 step = blockIdx.x % steps;
    const u32* mine = picks + blockIdx.x / steps * most_picks;
    for (i64 at = (step ? ends[blockIdx.x - 1] : 0) + threadIdx.x; at < ends[blockIdx.x];
         at += blockDim.x) {
        atomicAdd(&times[mine[at]], 1u);
        if (step) atomicAdd(&step_sum[mine[at]], step);
    }
}

extern "C" __global__ void count_by_label(const u32* picks, i64 most_picks, const i64* ends,
                                          int steps, const u8* labels, int label_bytes,
                                          int label_count, u32* counts) {
    const i64 step = blockIdx.x % steps, run = blockIdx.x / steps;
    for (i64 at = (step ? ends[blockIdx.x - 1] : 0) + threadIdx.x; at < ends[blockIdx.x];
         at += blockDim.x) {
        const u32 cell = picks[run * most_picks + at];
        const int label = label_bytes == 1 ? labels[cell] : ((const u16*)labels)[cell];
        if (label < label_count) atomicAdd(&counts[(run * label_count + label) * steps + step], 1u);
    }
}
