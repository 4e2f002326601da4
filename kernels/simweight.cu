// SimWeight's memberships: the twin of backends/cpu/simweight.py. A warp takes a cell, and a lane
// takes one sample of a leaf. Needs given (the type of X), DRIVERS, WARPS, RUN, HEADROOM,
// LEAST_REACH and FARTHEST.

constexpr float HUGE_FLOAT = 3e38f;

// A cell's place along one driver.
struct __align__(8) Axis {
    float at, stretch;
};

// Samples within reach of a cell, in the order of the leaves.
struct Gathered {
    float *squared, *tags;
    int length;

    // Every lane offers one sample.
    __device__ void extend(float distance, float tag, bool wanted) {
        const u32 offers = __ballot_sync(ALL_LANES, wanted);
        const int at = length + __popc(offers & ((1u << lane_index()) - 1));
        if (wanted) squared[at] = distance, tags[at] = tag;
        length += __popc(offers);
    }
};

// Rounded just as a sample's distance is, so it cannot exceed that of any sample in the box.
__device__ inline float squared_to_box(const Axis* x, const float* box) {
    float squared = 0;
#pragma unroll
    for (int driver = 0; driver < DRIVERS; ++driver) {
        const float low = box[2 * driver * WARP], high = box[(2 * driver + 1) * WARP];
        const float gap = (x[driver].at - min(max(x[driver].at, low), high)) * x[driver].stretch;
        squared = fmaf(gap, gap, squared);
    }
    return squared;
}

__device__ inline float squared_to_sample(const Axis* x, const float* point) {
    float squared = 0;
#pragma unroll
    for (int driver = 0; driver < DRIVERS; ++driver) {
        const float gap = (x[driver].at - point[driver * WARP]) * x[driver].stretch;
        squared = fmaf(gap, gap, squared);
    }
    return squared;
}

// The kth smallest magnitude, given that none is above `high`. `within` gets how many reach no
// further than it.
__device__ inline float kth_smallest(const float* values, int length, int k, float high,
                                     int& within) {
    float low = 0;
    int under = 0;
    within = length;
    while (low < high) {
        const float share = min(max(quick_divide(float(k - under), float(within - under)), 0.1f), 0.9f);
        float pivot = low + (high - low) * share, below = low, above = high;
        pivot = within == k ? high : pivot < high ? pivot : low;
        int inside = 0;
        for (int at = lane_index(); at < length; at += WARP) {
            const float value = fabsf(values[at]);
            inside += value <= pivot;
            if (value <= pivot) below = max(below, value);
            else above = min(above, value);
        }
        inside = warp_reduce(inside, Sum());
        if (inside < k) low = -warp_most(-above), under = inside;
        else high = warp_most(below), within = inside;
        if (inside == k) break;
    }
    return high;
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP, 6)
memberships(const given* __restrict__ X, i64 cells, int features, const int* __restrict__ columns,
            const double* __restrict__ centre, const double* __restrict__ scale,
            const float* __restrict__ stretch, const float* __restrict__ points,
            const float* __restrict__ tags, const float* __restrict__ boxes, int leaves, int count,
            int first_own_tag, float* lists, float* found) {
    __shared__ Axis cell_of_warp[WARPS][DRIVERS];
    Axis* x = cell_of_warp[warp_index()];
    const int lane = lane_index(), worker = blockIdx.x * WARPS + warp_index();
    float* room = lists + (i64)worker * 2 * leaves * WARP;
    float limit = 1;
    for (i64 run = (i64)worker * RUN; run < cells; run += (i64)gridDim.x * WARPS * RUN) {
        for (i64 cell = run; cell < min(run + RUN, cells); ++cell) {
            for (int driver = lane; driver < DRIVERS; driver += WARP) {
                const double z = (X[cell * features + columns[driver]] - centre[driver]) * scale[driver];
                x[driver] = {float(fabs(z) < FARTHEST ? z : FARTHEST), stretch[driver]};
            }
            const float own = first_own_tag ? first_own_tag + cell : 0;

            Gathered near = {room, room + leaves * WARP, 0};
            float reach = max(limit * HEADROOM, LEAST_REACH);
            for (float growth = 1.5f;; reach = min(reach * growth, HUGE_FLOAT), growth *= 2) {
                __syncwarp();
                near.length = 0;
                for (int first = 0; first < leaves; first += WARP) {
                    const float bound = squared_to_box(x, boxes + first * 2 * DRIVERS + lane);
                    u32 touched = __ballot_sync(ALL_LANES, first + lane < leaves && bound <= reach);
                    for (; touched; touched &= touched - 1) {
                        const int leaf = first + __ffs(touched) - 1;
                        const float tag = tags[leaf * WARP + lane];
                        const float squared = squared_to_sample(x, points + leaf * DRIVERS * WARP + lane);
                        near.extend(squared, tag, squared <= reach && fabsf(tag) != own);
                    }
                }
                if (near.length >= count) break;
            }
            __syncwarp();

            int within;
            limit = kth_smallest(near.squared, near.length, count, reach, within);
            // Whole numbers add up alike in any order, so the reach cannot show in the sum.
            u64 total = 0;
            Gathered tied = {room, near.tags, 0};
            const bool crowded = within > count;
            const auto add = [&](float squared) {
                const float power = -1.44269504f / sqrtf(squared);
                total += u32(quick_divide(16777216.0f, 1 + power_of_two(power)));
            };
            for (int at = lane; at - lane < near.length; at += WARP) {
                const bool listed = at < near.length;
                const float squared = listed ? near.squared[at] : HUGE_FLOAT;
                const float tag = listed ? near.tags[at] : 0;
                if (tag > 0 && (crowded ? squared < limit : squared <= limit)) add(squared);
                if (crowded) {
                    __syncwarp();
                    tied.extend(squared, tag, squared == limit);
                }
            }
            if (crowded) {
                __syncwarp();
                const int places = count - (within - tied.length);
                const float last = kth_smallest(tied.tags, tied.length, places, leaves * WARP, within);
                for (int at = lane; at < tied.length; at += WARP)
                    if (0 < tied.tags[at] && tied.tags[at] <= last) add(limit);
            }
            total = warp_reduce(total, Sum());
            if (lane == 0) found[cell] = total / (16777216.0 * count);
        }
    }
}
