// Nearest sites in map space: the twin of backends/cpu/neighbours.py. See shortlists.py there.
// Needs given (the type of X), FEATURES, THREADS, SPAN, SLACK, MAX_HALVINGS, FARTHEST_PLACE and
// LEAST_SQUARED.

// Unfused, so that equal distances are equal on every device.
__device__ inline double squared_distance(double2 a, double2 b) {
    return __dadd_rn(__dmul_rn(a.x - b.x, a.x - b.x), __dmul_rn(a.y - b.y, a.y - b.y));
}

// Indices of sites, rising. A null pointer lists them all.
struct Shortlist {
    int* sites;
    int length;

    __device__ int operator[](int at) const { return sites ? sites[at] : at; }

    // Every thread of the block offers one site.
    __device__ void extend(int site, bool wanted) {
        u32 added;
        const u32 before = block_prefix(wanted, added);
        if (wanted) sites[length + before] = site;
        length += added;
    }
};

// Every place in the disc has its `count` nearest sites within `reach` of the centre, and every
// site under `sure` from the centre is among them. Both are squared.
struct Disc {
    double2 centre;
    double spread, sure, reach;

    __device__ void measure(const double2* sites, Shortlist from, int count) {
        double far = 0, near = 0;
        for (int at = threadIdx.x; at < from.length; at += THREADS)
            far = max(far, squared_distance(sites[from[at]], centre));
        far = sqrt(block_reduce(far, Most())) * SLACK;
        for (int halving = 0; halving < MAX_HALVINGS && far - near > spread / 4; ++halving) {
            const double middle = (near + far) / 2;
            int within = 0;
            for (int at = threadIdx.x; at < from.length; at += THREADS)
                within += squared_distance(sites[from[at]], centre) <= middle * middle;
            if (block_reduce(within, Sum()) >= count) far = middle;
            else near = middle;
        }
        near = max(0.0, near / SLACK - 2 * spread * SLACK);
        far = (far + 2 * spread) * SLACK;
        sure = near * near;
        reach = far * far;
    }

    // The listed sites from `least` out to `reach`, written to `room`.
    __device__ Shortlist keep(const double2* sites, Shortlist from, double least, int* room) const {
        Shortlist kept = {room, 0};
        for (int at = threadIdx.x; at - (int)threadIdx.x < from.length; at += THREADS) {
            const int site = from[min(at, from.length - 1)];
            const double squared = squared_distance(sites[site], centre);
            kept.extend(site, at < from.length && least <= squared && squared <= reach);
        }
        __syncthreads();
        return kept;
    }
};

__device__ inline Disc disc_around(const double2* places, const i64* order, i64 start, i64 stop) {
    double2 low = places[order[start]], high = low;
    for (i64 at = start + threadIdx.x; at < stop; at += THREADS) {
        const double2 place = places[order[at]];
        low = {min(low.x, place.x), min(low.y, place.y)};
        high = {max(high.x, place.x), max(high.y, place.y)};
    }
    low = {block_reduce(low.x, Least()), block_reduce(low.y, Least())};
    high = {block_reduce(high.x, Most()), block_reduce(high.y, Most())};
    const double2 centre = {(low.x + high.x) / 2, (low.y + high.y) / 2};
    const double2 corner = {max(high.x - centre.x, centre.x - low.x),
                            max(high.y - centre.y, centre.y - low.y)};
    return {centre, sqrt(corner.x * corner.x + corner.y * corner.y)};
}

__device__ inline u32 every_other_bit(u32 bits) {
    bits = (bits | bits << 8) & 0x00FF00FFu;
    bits = (bits | bits << 4) & 0x0F0F0F0Fu;
    bits = (bits | bits << 2) & 0x33333333u;
    return (bits | bits << 1) & 0x55555555u;
}

// `box` is west, south, east, north. Places outside it are keyed as if on its edge.
extern "C" __global__ void curve_keys(const double2* places, i64 count, const double* box, u32* keys) {
    const i64 at = grid_thread();
    if (at >= count) return;
    const double scale = 65535 / max(max(box[2] - box[0], box[3] - box[1]), 1e-300);
    const u32 across = min(max((places[at].x - box[0]) * scale, 0.0), 65535.0);
    const u32 up = min(max((places[at].y - box[1]) * scale, 0.0), 65535.0);
    keys[at] = every_other_bit(across) | every_other_bit(up) << 1;
}

extern "C" __global__ void __launch_bounds__(THREADS, 8)
nearest_others(const double2* sites, int site_count, int start, int stop, int count, int* lists,
               double* listed_squares, int* nearest, double* squares) {
    const Shortlist all = {nullptr, site_count};
    double* squared = listed_squares + (i64)blockIdx.x * site_count;
    for (int me = start + blockIdx.x; me < stop; me += gridDim.x) {
        Disc disc = {sites[me], 0};
        disc.measure(sites, all, count + 1);
        const Shortlist near = disc.keep(sites, all, 0, lists + (i64)blockIdx.x * site_count);
        // A site sorts before every other, and so takes no rank.
        for (int at = threadIdx.x; at < near.length; at += THREADS)
            squared[at] = near[at] == me ? -1 : squared_distance(sites[near[at]], disc.centre);
        __syncthreads();
        for (int at = threadIdx.x; at < near.length; at += THREADS) {
            const double mine = squared[at];
            int rank = -1;
            for (int other = 0; other < near.length; ++other)
                rank += squared[other] < mine || (squared[other] == mine && other < at);
            if (0 <= rank && rank < count) {
                nearest[(i64)me * count + rank] = near[at];
                squares[(i64)me * count + rank] = mine;
            }
        }
        __syncthreads();
    }
}

// The kth smallest squared distance; `ties` gets how many equal to it are in the first k.
__device__ inline double kth_smallest(const double2* sites, Shortlist list, double2 place, int k,
                                      int& ties) {
    double low = squared_distance(sites[list.sites[0]], place), high = low;
    for (int at = 1; at < list.length; ++at) {
        const double squared = squared_distance(sites[list.sites[at]], place);
        low = min(low, squared), high = max(high, squared);
    }
    while (low < high) {
        const double pivot = (low + high) / 2 < high ? (low + high) / 2 : low;
        double below = low, above = high;
        int within = 0;
        for (int at = 0; at < list.length; ++at) {
            const double squared = squared_distance(sites[list.sites[at]], place);
            within += squared <= pivot;
            if (squared <= pivot && squared > below) below = squared;
            if (squared > pivot && squared < above) above = squared;
        }
        if (within <= k) low = within < k ? above : below;
        if (within >= k) high = below;
    }
    ties = k;
    for (int at = 0; at < list.length; ++at)
        ties -= squared_distance(sites[list.sites[at]], place) < low;
    return low;
}

// A row of LocalModels.table.
struct __align__(16) Model {
    float2 place, rest;
    float offset, slope[FEATURES];
};

__device__ inline void split(double value, float& rounded, float& rest) {
    value = max(-FARTHEST_PLACE, min(value, FARTHEST_PLACE));
    rounded = value, rest = value - rounded;
}

extern "C" __global__ void __launch_bounds__(THREADS, 8)
average_models(const given* X, const double2* places, const i64* order, i64 cells,
               const double2* sites, int site_count, const Model* models, const double* centre,
               const double* origin, double scale, int count, int* lists, float* means) {
    const Shortlist all = {nullptr, site_count};
    int* room = lists + (i64)blockIdx.x * 3 * site_count;
    for (i64 span = (i64)blockIdx.x * SPAN; span < cells; span += (i64)gridDim.x * SPAN) {
        const i64 span_end = min(span + SPAN, cells);
        Disc disc = disc_around(places, order, span, span_end);
        disc.measure(sites, all, count);
        const Shortlist around = disc.keep(sites, all, 0, room);
        for (i64 start = span; start < span_end; start += THREADS) {
            disc = disc_around(places, order, start, min(start + THREADS, cells));
            disc.measure(sites, around, count);
            const Shortlist near = disc.keep(sites, around, 0, room + site_count);
            const Shortlist doubtful = disc.keep(sites, near, disc.sure, room + 2 * site_count);

            const i64 cell = order[min(start + threadIdx.x, cells - 1)];
            const double2 place = places[cell];
            float x[FEATURES];
#pragma unroll
            for (int feature = 0; feature < FEATURES; ++feature)
                x[feature] = X[cell * FEATURES + feature] - centre[feature];
            int ties;
            const double limit =
                kth_smallest(sites, doubtful, place, count - (near.length - doubtful.length), ties);

            float2 here, rest;
            split((place.x - origin[0]) * scale, here.x, rest.x);
            split((place.y - origin[1]) * scale, here.y, rest.y);
            float total = 0, total_weight = 0;
            // Only doubtful sites need float64, which is slow on most GPUs.
            for (int at = 0, doubt = 0; at < near.length; ++at) {
                const int site = near.sites[at];
                bool counts = true;
                if (doubt < doubtful.length && site == doubtful.sites[doubt]) {
                    const double squared = squared_distance(sites[site], place);
                    counts = squared < limit || (squared == limit && ties-- > 0);
                    ++doubt;
                }
                const Model model = models[site];
                float power = model.offset;
#pragma unroll
                for (int feature = 0; feature < FEATURES; ++feature)
                    power += model.slope[feature] * x[feature];
                const float odds = 1 + power_of_two(min(power, 40.0f));
                const float across = (here.x - model.place.x) + (rest.x - model.rest.x);
                const float up = (here.y - model.place.y) + (rest.y - model.rest.y);
                const float squared = across * across + up * up + LEAST_SQUARED;
                const float weighted = counts ? quick_divide(1.0f, squared * odds) : 0;
                total += weighted;
                total_weight += weighted * odds;
            }
            if (start + threadIdx.x < cells) means[cell] = total / total_weight;
        }
    }
}
