// SLEUTH's four growth rules, for a block that holds one simulation.
// backends/protocol/sleuth.py describes the maps and the random streams. Here a word is 32 bits.

constexpr int WARPS = THREADS / WARP;
constexpr int BAND_WORDS = 256, BAND_ITEMS = BAND_WORDS * WARP / 4;
constexpr u32 SPONTANEOUS = 0, NEW_CENTRE = 1, EDGE = 3, TRIP = 4, SETTLING = 5, WALK = 6;
constexpr double CERTAIN = 1 << 29;
constexpr int NOWHERE = -1;

// A warp serves its sources 128 at a time, and one look at the map can add 1024.
constexpr int SERVING = 4 * WARP, QUEUE = WARP * WARP + SERVING;
constexpr int PLANS = THREADS > 128 ? THREADS : 128;

struct World {
    int rows, columns, stride, words;
    const u32 *on_grid, *interior, *sources, *slope_bits;
    const u16* ground;
    const int2* nearest_road;
    const int *road_steps, *road_cells;
};

struct Tally {
    bool kept;
    u32 *cells, *length;  // This simulation's list of the cells that it has won.
    u32* by_rule;
};

// A turn of rules 1 and 2, or of rule 4, with every draw made: only New is still unknown.
struct Plan {
    int centre;   // row * 65536 + column, or NOWHERE if that attempt has already failed.
    u32 further;  // Four bits for each later attempt that can succeed: 8 + its direction.
};

struct Year {
    u64 seed;
    u32 run, number;
    int road_layer;
    u32* old;  // The map at the start of the year.
    u32* now;  // That, with the cells won since.
    u32* won_before;
    const u32* odds;

    __device__ uint4 draw(u32 item, u32 stream) const {
        return philox(seed, item, stream, number, run);
    }
};

// The ring NW, W, SW, S, SE, E, NE, N: two bits a direction, holding the step plus one.
__device__ inline int row_step(u32 way) { return (int)(0x06A4u >> 2 * way & 3) - 1; }
__device__ inline int column_step(u32 way) { return (int)(0x6A40u >> 2 * way & 3) - 1; }
__device__ inline int cell_step(u32 way) { return row_step(way) * 65536 + column_step(way); }

__device__ inline int position_of(const World& world, int cell) {
    return ((cell >> 16) + 1) * world.stride + (cell & 0xFFFF);
}
__device__ inline u32 western(const u32* map, int at) { return map[at] << 1 | map[at - 1] >> 31; }
__device__ inline u32 eastern(const u32* map, int at) { return map[at] >> 1 | map[at + 1] << 31; }

// (1 - s/K)^(L/50) in units of 100 / CERTAIN, by arithmetic that every device rounds alike.
__device__ inline u32 slope_odds(double logarithm, double resistance) {
    const double x = logarithm * (resistance / 50.0) / 1024.0;
    double power = 1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0))));
    for (int squaring = 0; squaring < 10; ++squaring) power *= power;
    return (u32)(power * (CERTAIN / 100.0) + 0.5);
}

// Out of CERTAIN, and 0 for a cell that was urban at the start of the year.
__device__ inline u32 chance(const World& world, const Year& year, int position) {
    const u32 ground = __ldg(world.ground + position);
    const bool urban = year.old[position >> 5] >> (position & 31) & 1;
    return urban ? 0 : year.odds[ground & 255] * (ground >> 8);
}

__device__ inline bool lucky(const World& world, const Year& year, int cell, u32 draw) {
    return draw >> 3 < chance(world, year, position_of(world, cell));
}

__device__ inline bool claim(
    const World& world, const Year& year, const Tally& tally, int position, int rule
) {
    const u32 bit = 1u << (position & 31);
    if (atomicOr(year.now + (position >> 5), bit) & bit) return false;
    if (tally.kept) {
        const int cell = (position / world.stride - 1) * world.columns + position % world.stride;
        atomicAdd(tally.by_rule + (i64)rule * world.rows * world.columns + cell, 1u);
        tally.cells[atomicAdd(tally.length, 1u)] = cell;
    }
    return true;
}

// The first direction that stays on the grid, going round the ring from the drawn one.
__device__ inline u32 way_from(const World& world, int cell, u32 draw) {
    u32 way = draw & 7;
    while ((u32)((cell >> 16) + row_step(way)) >= (u32)world.rows ||
           (u32)((cell & 0xFFFF) + column_step(way)) >= (u32)world.columns)
        way = (way + 1) & 7;
    return way;
}

// Attempts are carried out from the low bits up, so they are added last to first.
__device__ inline void add_attempt(
    const World& world, const Year& year, Plan& plan, u32 way, u32 draw
) {
    if (lucky(world, year, plan.centre + cell_step(way), draw))
        plan.further = plan.further << 4 | 8 | way;
}

// One warp gives the result of taking the plans in order: a plan waits only for earlier ones that
// reach the same cells.
__device__ inline void carry_out(
    const World& world, const Year& year, const Tally& tally, const Plan* plans, int count,
    int centre_rule, int further_rule, int most_further, u32* won
) {
    u32 centres = 0, others = 0;
    for (int first = 0; first < count; first += WARP) {
        const int mine = first + lane_index();
        const Plan plan = mine < count ? plans[mine] : Plan{NOWHERE, 0};
        bool waiting = plan.centre != NOWHERE;
        u32 pending = __ballot_sync(ALL_LANES, waiting), rivals = 0;
        for (u32 rest = pending; rest; rest &= rest - 1) {
            const int lane = __ffs(rest) - 1;
            // Rows and columns both differ by -2 to 2.
            const u32 apart = plans[first + lane].centre - plan.centre + 0x20002;
            if (apart >> 16 <= 4 && (apart & 0xFFFF) <= 4) rivals |= 1u << lane;
        }
        rivals &= (1u << lane_index()) - 1;
        while (pending) {
            if (waiting && !(rivals & pending)) {
                waiting = false;
                if (claim(world, year, tally, position_of(world, plan.centre), centre_rule)) {
                    int gained = 0;
                    for (u32 rest = plan.further; rest && gained < most_further; rest >>= 4) {
                        const int target = position_of(world, plan.centre + cell_step(rest & 7));
                        gained += claim(world, year, tally, target, further_rule);
                    }
                    centres += 1;
                    others += gained;
                }
            }
            __syncwarp();
            pending = __ballot_sync(ALL_LANES, waiting);
        }
    }
    const u32 both = warp_reduce(centres << 16 | others, Sum());
    if (lane_index() == 0) {
        won[centre_rule] += both >> 16;
        won[further_rule] += both & 0xFFFF;
    }
}

__device__ inline Plan plan_centre(const World& world, const Year& year, int turn, u32 breed) {
    const uint4 draw = year.draw(turn, SPONTANEOUS);
    const int row = __umulhi(draw.x, world.rows), column = __umulhi(draw.y, world.columns);
    Plan plan = {row << 16 | column, 0};
    const bool inside = row > 0 && row < world.rows - 1 && column > 0 && column < world.columns - 1;
    if (!inside || !lucky(world, year, plan.centre, draw.z)) return Plan{NOWHERE, 0};
    if (__umulhi(draw.w, 101) >= breed) return plan;
    for (int block = 1; block >= 0; --block) {
        const uint4 more = year.draw(turn, NEW_CENTRE + block);
        add_attempt(world, year, plan, more.w & 7, more.w);
        add_attempt(world, year, plan, more.z & 7, more.z);
        add_attempt(world, year, plan, more.y & 7, more.y);
        add_attempt(world, year, plan, more.x & 7, more.x);
    }
    return plan;
}

// Rules 1 and 2.
__device__ inline void grow_spontaneously(
    const World& world, const Year& year, const Tally& tally, int turns, u32 breed, Plan* plans,
    u32* won
) {
    for (int first = 0; first < turns; first += PLANS) {
        const int count = min(PLANS, turns - first);
        for (int turn = threadIdx.x; turn < count; turn += THREADS)
            plans[turn] = plan_centre(world, year, first + turn, breed);
        __syncthreads();
        if (warp_index() == 0) carry_out(world, year, tally, plans, count, 0, 1, 2, won);
        __syncthreads();
    }
}

// The cells of a word that have 2 to 7 urban neighbours.
__device__ inline u32 sources_in(const World& world, const u32* old, int here) {
    const u32 urban = old[here];
    if (!urban) return 0;
    const int above = here - world.stride / 32, below = here + world.stride / 32;
    const u32 sides[8] = {western(old, above), old[above], eastern(old, above), western(old, here),
                          eastern(old, here), western(old, below), old[below], eastern(old, below)};
    u32 one = 0, two = 0, eight = ~0u;
#pragma unroll
    for (int side = 0; side < 8; ++side) {
        two |= one & sides[side];
        one |= sides[side];
        eight &= sides[side];
    }
    return urban & __ldg(world.sources + here) & two & ~eight;
}

// Rule 3. A warp queues the sources of a band, so that each lane can serve four with one draw.
__device__ inline void grow_edges(
    const World& world, const Year& year, const Tally& tally, u32 fire, u16* queue, u32* next_band
) {
    const int begin = 2 * (world.stride / 32), end = world.rows * (world.stride / 32);
    const int lane = lane_index();
    for (int band = warp_index(); begin + band * BAND_WORDS < end;) {
        const int first = begin + band * BAND_WORDS, words = min(BAND_WORDS, end - first);
        int queued = 0, item = band * BAND_ITEMS;
        for (int offset = 0; offset < words; offset += WARP) {
            const int mine = offset + lane;
            u32 word = mine < words ? sources_in(world, year.old, first + mine) : 0;
            if (__any_sync(ALL_LANES, word != 0)) {
                int through = __popc(word);
                for (int gap = 1; gap < WARP; gap *= 2) {
                    const int below = __shfl_up_sync(ALL_LANES, through, gap);
                    if (lane >= gap) through += below;
                }
                for (int at = queued + through; word;) {
                    const int bit = 31 - __clz(word);
                    queue[--at] = mine * 32 + bit;
                    word ^= 1u << bit;
                }
                queued += __shfl_sync(ALL_LANES, through, WARP - 1);
            }

            const int due = offset + WARP >= words ? queued : queued - queued % SERVING;
            if (!due) continue;
            __syncwarp();
            for (int at = 4 * lane; at < due; at += SERVING) {
                const uint4 drawn = year.draw(item + at / 4, EDGE);
                const u32 draws[4] = {drawn.x, drawn.y, drawn.z, drawn.w};
                int targets[4];
#pragma unroll
                for (int k = 0; k < 4; ++k) {
                    const u32 way = draws[k] & 7;
                    const int source = first * 32 + queue[min(at + k, due - 1)];
                    const int target = source + row_step(way) * world.stride + column_step(way);
                    const u64 limit = (u64)chance(world, year, target) * fire;
                    targets[k] = at + k < due && (u64)(draws[k] >> 3) * 101 < limit ? target : 0;
                }
#pragma unroll
                for (int k = 0; k < 4; ++k) {
                    if (!targets[k]) continue;
                    if (tally.kept) claim(world, year, tally, targets[k], 2);
                    else atomicOr(year.now + (targets[k] >> 5), 1u << (targets[k] & 31));
                }
            }
            __syncwarp();
            item += due / 4;
            queued -= due;
            for (int at = lane; at < queued; at += WARP) queue[at] = queue[due + at];
            __syncwarp();
        }
        if (lane == 0) band = atomicAdd(next_band, 1u);
        band = __shfl_sync(ALL_LANES, band, 0);
    }
}

// The cells won so far this year, counted by group of 32 words for nth_won.
__device__ inline u32 count_won(const World& world, const Year& year) {
    // Eight lanes share a group, four words each.
    const uint4 *now = (const uint4*)year.now, *old = (const uint4*)year.old;
    for (int first = warp_index() * WARP; first < world.words / 4; first += THREADS) {
        const int at = first + lane_index();
        u32 cells = 0;
        if (at < world.words / 4) {
            const uint4 a = now[at], b = old[at];
            cells = __popc(a.x ^ b.x) + __popc(a.y ^ b.y) + __popc(a.z ^ b.z) + __popc(a.w ^ b.w);
        }
        for (int gap = 4; gap > 0; gap /= 2) cells += __shfl_xor_sync(ALL_LANES, cells, gap);
        if (at < world.words / 4 && at % 8 == 0) year.won_before[at / 8] = cells;
    }
    __syncthreads();
    const int groups = world.words / WARP, share = (groups + THREADS - 1) / THREADS;
    const int first = min((int)threadIdx.x * share, groups), last = min(first + share, groups);
    u32 mine = 0, total;
    for (int group = first; group < last; ++group) mine += year.won_before[group];
    u32 before = block_prefix(mine, total);
    for (int group = first; group < last; ++group) {
        const u32 cells = year.won_before[group];
        year.won_before[group] = before;
        before += cells;
    }
    __syncthreads();
    return total;
}

__device__ inline int nth_won(const World& world, const Year& year, u32 rank) {
    int group = 0;
    for (int span = world.words / WARP; span > 1; span -= span / 2)
        if (year.won_before[group + span / 2] <= rank) group += span / 2;
    rank -= year.won_before[group];
    for (int index = group * WARP;; ++index) {
        u32 word = year.now[index] ^ year.old[index];
        if (rank < (u32)__popc(word)) {
            for (; rank; --rank) word &= word - 1;
            return index * 32 + __ffs(word) - 1;
        }
        rank -= __popc(word);
    }
}

__device__ inline int walk(const World& world, const Year& year, int trip, int node, int steps) {
    for (u32 stream = WALK; steps > 0; ++stream) {
        const uint4 drawn = year.draw(trip, stream);
        const u32 draws[4] = {drawn.x, drawn.y, drawn.z, drawn.w};
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const int take = min(10, steps);
            steps -= take;
            for (int step = 0; step < take; ++step) {
                const u32 way = draws[k] >> 3 * step & 7;
                const int next = __ldg(world.road_steps + (i64)node * 8 + way);
                if (next == node) return node;
                node = next;
            }
        }
    }
    return node;
}

__device__ inline Plan plan_trip(
    const World& world, const Year& year, int trip, u32 won, int reach, int steps
) {
    const uint4 draw = year.draw(trip, TRIP);
    const int origin = nth_won(world, year, __umulhi(draw.x, won));
    const i64 row = (i64)year.road_layer * world.rows + origin / world.stride - 1;
    const int2 road = world.nearest_road[row * world.columns + origin % world.stride];
    if (road.x >= reach) return Plan{NOWHERE, 0};
    const int end = world.road_cells[walk(world, year, trip, road.y, steps)];
    Plan plan = {end + cell_step(way_from(world, end, draw.y)), 0};
    if (!lucky(world, year, plan.centre, draw.y)) return Plan{NOWHERE, 0};
    const uint4 more = year.draw(trip, SETTLING);
    add_attempt(world, year, plan, way_from(world, plan.centre, more.z), more.z);
    add_attempt(world, year, plan, way_from(world, plan.centre, more.y), more.y);
    add_attempt(world, year, plan, way_from(world, plan.centre, more.x), more.x);
    return plan;
}

// Rule 4, given the result of count_won.
__device__ inline void grow_along_roads(
    const World& world, const Year& year, const Tally& tally, const double* coefficients,
    u32 won_so_far, Plan* plans, u32* won
) {
    const int rings = (int)(coefficients[4] / 100.0 * ((world.rows + world.columns) / 16.0));
    const int reach = max(4 * rings * (rings + 1), max(world.rows, world.columns));
    const int trips = 1 + (int)coefficients[1], steps = 1 + (int)coefficients[0];
    for (int trip = threadIdx.x; trip < trips; trip += THREADS)
        plans[trip] = plan_trip(world, year, trip, won_so_far, reach, steps);
    __syncthreads();
    if (warp_index() == 0) carry_out(world, year, tally, plans, trips, 3, 3, 3, won);
    __syncthreads();
}

__device__ inline double revived(double value) { return value <= 0.01 ? 1.0 : value; }

__device__ inline void self_modify(
    double* coefficients, const double* feedback, const double* terms, u32 won, u32 urban
) {
    const double rate = 100.0 * won / max(urban, 1u);
    const double share = 100.0 * (urban + terms[0]) / terms[1];
    if (rate > feedback[1]) {
        coefficients[3] = revived(coefficients[3] - share * feedback[4]);
        coefficients[4] = min(coefficients[4] + share * feedback[5], 100.0);
        if (coefficients[0] < 100.0)
            for (int which = 0; which < 3; ++which)
                coefficients[which] = min(coefficients[which] * feedback[2], 100.0);
    }
    if (rate < feedback[0]) {
        coefficients[3] = min(coefficients[3] + share * feedback[4], 100.0);
        coefficients[4] = revived(coefficients[4] - share * feedback[5]);
        for (int which = 0; which < 3; ++which)
            coefficients[which] = revived(coefficients[which] * feedback[3]);
    }
}
