// Two-coordinate descent on a small SVM dual, by one block: the twin of backends/cpu/dual.py.
// Needs real, FEATURES, THREADS, SLOTS, STEPS_PER_EXTRAPOLATION and MAX_EXTRAPOLATION. Each thread
// keeps SLOTS samples in registers, and kernel rows are computed when they are needed.

constexpr real LEAST_SEPARATION = 1e-20;
constexpr int WARPS = THREADS / WARP;

__device__ inline real infinity() { return __uint_as_float(0x7f800000u); }

struct __align__(16) Variable {
    real beta, lower, upper, slope;

    __device__ void place(real signed_weight, real start) {
        lower = min(signed_weight, real(0));
        upper = max(signed_weight, real(0));
        beta = start;
    }
    __device__ bool can_rise() const { return beta < upper; }
    __device__ bool can_fall() const { return beta > lower; }
};

struct Slot : Variable {
    real x[FEATURES], earlier_beta, earlier_slope;
};

// What the whole block needs to know of a chosen sample.
struct Choice {
    real merit, slope, room, separation;
    real x[FEATURES];
};

template <bool RBF> __device__ inline real separation(const real* a, const real* b) {
    real squared = 0;
#pragma unroll
    for (int feature = 0; feature < FEATURES; ++feature)
        squared += (a[feature] - b[feature]) * (a[feature] - b[feature]);
    return max(RBF ? 1 - power_of_two(-squared) : squared / 2, LEAST_SEPARATION);
}

__device__ inline int best_lane(real merit) {
    return __ffs(__ballot_sync(ALL_LANES, merit == warp_most(merit))) - 1;
}

// Call after the barrier that follows each warp's nomination.
__device__ inline int best_warp(const Choice* nominees) {
    int best = 0;
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp)
        if (nominees[warp].merit > nominees[best].merit) best = warp;
    return best;
}

__device__ inline void nominate(Choice& choice, const Slot& slot, real merit, real room, real apart) {
    choice.merit = merit;
    choice.slope = slot.slope;
    choice.room = room;
    choice.separation = apart;
#pragma unroll
    for (int feature = 0; feature < FEATURES; ++feature) choice.x[feature] = slot.x[feature];
}

// Goes on along the net move since `earlier_beta`, to the optimum or a bound on that line.
__device__ inline void extrapolate(Slot (&slots)[SLOTS], real top) {
    real rise = 0, bend = 0, length = MAX_EXTRAPOLATION, room[SLOTS];
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
        const Slot& slot = slots[s];
        const real moved = slot.beta - slot.earlier_beta;
        rise += moved * (slot.slope - top);
        bend += moved * (slot.earlier_slope - slot.slope);
        const real to_bound = (moved > 0 ? slot.upper : slot.lower) - slot.beta;
        room[s] = moved == 0 ? infinity() : quick_divide(to_bound, moved);
        length = min(length, room[s]);
    }
    length = block_reduce(length, Least());
    if (length <= 0) return;
    rise = block_reduce(rise, Sum()), bend = block_reduce(bend, Sum());
    if (rise <= 0) return;
    if (rise < length * bend) length = quick_divide(rise, bend);
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
        Slot& slot = slots[s];
        const real moved = slot.beta - slot.earlier_beta;
        const real further = min(max(slot.beta + moved * length, slot.lower), slot.upper);
        slot.beta = room[s] > length ? further : moved > 0 ? slot.upper : slot.lower;
        slot.slope += (slot.slope - slot.earlier_slope) * length;
    }
}

// Takes second-order steps and counts them. Leaves the slopes shifted by a constant.
template <bool RBF>
__device__ inline int descend(Slot (&slots)[SLOTS], real tolerance, int most_steps) {
    // Risers alternate between two buffers, so that a step needs only two barriers.
    __shared__ Choice risers[2][WARPS], fallers[WARPS];
    __syncthreads();
    for (int step = 0; step < most_steps; ++step) {
        real best = -infinity();
        int riser = 0, faller = 0;
#pragma unroll
        for (int s = 0; s < SLOTS; ++s)
            if (slots[s].can_rise() && slots[s].slope > best) best = slots[s].slope, riser = s;
        if (lane_index() != best_lane(best)) riser = -1;
#pragma unroll
        for (int s = 0; s < SLOTS; ++s)
            if (s == riser)
                nominate(risers[step & 1][warp_index()], slots[s], best,
                         slots[s].upper - slots[s].beta, 0);
        __syncthreads();
        const int rising_warp = best_warp(risers[step & 1]);
        const Choice& i = risers[step & 1][rising_warp];

        real from_i[SLOTS];
        bool violated = false;
        best = 0;
#pragma unroll
        for (int s = 0; s < SLOTS; ++s) {
            from_i[s] = separation<RBF>(slots[s].x, i.x);
            const real gap = slots[s].can_fall() ? max(i.merit - slots[s].slope, real(0)) : 0;
            const real gain = quick_divide(gap * gap, from_i[s]);
            violated |= gap > tolerance;
            if (gain > best) best = gain, faller = s;
        }
        if (lane_index() != best_lane(best)) faller = -1;
#pragma unroll
        for (int s = 0; s < SLOTS; ++s)
            if (s == faller)
                nominate(fallers[warp_index()], slots[s], best, slots[s].beta - slots[s].lower,
                         from_i[s]);
        if (!__syncthreads_or(violated)) return step;
        const int falling_warp = best_warp(fallers);
        const Choice& j = fallers[falling_warp];

        const real taken = min(quick_divide(i.slope - j.slope, 2 * j.separation), min(i.room, j.room));
#pragma unroll
        for (int s = 0; s < SLOTS; ++s) {
            Slot& slot = slots[s];
            slot.slope += taken * (from_i[s] - separation<RBF>(slot.x, j.x));
            if (s == riser && warp_index() == rising_warp)
                slot.beta = taken == i.room ? slot.upper : slot.beta + taken;
            if (s == faller && warp_index() == falling_warp)
                slot.beta = taken == j.room ? slot.lower : slot.beta - taken;
        }
        if ((step + 1) % STEPS_PER_EXTRAPOLATION) continue;
        if (step > STEPS_PER_EXTRAPOLATION) extrapolate(slots, i.slope);
#pragma unroll
        for (Slot& slot : slots) slot.earlier_beta = slot.beta, slot.earlier_slope = slot.slope;
    }
    return most_steps;
}

// Gathers what the intercept and the stopping rule need, over a thread's variables.
struct Extremes {
    real top = -infinity(), bottom = infinity(), free_total = 0;
    int free_count = 0;

    __device__ void add(const Variable& each) {
        if (each.can_rise()) top = max(top, each.slope);
        if (each.can_fall()) bottom = min(bottom, each.slope);
        if (each.can_rise() && each.can_fall()) free_total += each.slope, ++free_count;
    }
    __device__ real violation() const {
        return block_reduce(top, Most()) - block_reduce(bottom, Least());
    }
    // libsvm's choice: the mean over free variables, or else the middle of what is allowed.
    __device__ double intercept(double C) const {
        const int count = block_reduce(free_count, Sum());
        if (count) return C * block_reduce(free_total, Sum()) / count;
        const real high = block_reduce(top, Most()), low = block_reduce(bottom, Least());
        const bool has_positive = high > -infinity(), has_negative = low < infinity();
        return has_positive && has_negative ? C * (high + low) / 2 : has_positive - has_negative;
    }
};
