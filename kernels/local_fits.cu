// Many small linear SVMs, one a block: the twin of backends/cpu/local_fits.py.
// A launch takes at most LAUNCH_STEPS steps for each, and the next goes on from there.

// These start as zeros.
struct Progress {
    i64 solved_Cs, steps;
};
struct Saved {
    real beta, product;
};

__device__ inline void reset_slopes(Slot (&slots)[SLOTS], const real* products, real inverse_C) {
#pragma unroll
    for (int s = 0; s < SLOTS; ++s)
        slots[s].slope = (slots[s].upper > 0 ? inverse_C : -inverse_C) - products[s];
}

// A step is mostly waiting, so a multiprocessor should hold as many fits as its registers allow.
#if __CUDA_ARCH__ == 900
constexpr int MAX_BLOCKS = 32, MAX_WARPS = 64;
#else
constexpr int MAX_BLOCKS = 16, MAX_WARPS = 32;
#endif
constexpr int WORDS = SLOTS * (FEATURES + 7) * sizeof(real) / 4;
constexpr int REGISTERS = WORDS <= 24 ? 64 : 3 * WORDS;
constexpr int FITTING = 65536 / (THREADS * REGISTERS);
constexpr int ALLOWED = MAX_WARPS / WARPS < MAX_BLOCKS ? MAX_WARPS / WARPS : MAX_BLOCKS;
constexpr int RESIDENT_BLOCKS = FITTING < 1 ? 1 : FITTING < ALLOWED ? FITTING : ALLOWED;

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
solve_local(const real* X, const int* neighbours, const real* signed_weights, int count,
            const double* C, int C_count, double tol, i64 max_iter, double* planes, real* margins,
            bool* capped, Progress* progresses, Saved* saved) {
    Progress progress = progresses[blockIdx.x];
    if (progress.solved_Cs == C_count) return;
    const i64 first = (i64)blockIdx.x * count;
    // Measured from the nearest sample, a constant feature gets a coefficient of exactly 0.
    const real* origin = X + (i64)neighbours[first] * FEATURES;
    Slot slots[SLOTS];
    real products[SLOTS];
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
        const int at = s * THREADS + threadIdx.x;
        const Saved start = at < count ? saved[first + at] : Saved{};
        slots[s].place(at < count ? signed_weights[first + at] : 0, start.beta);
        products[s] = start.product;
        const real* x = at < count ? X + (i64)neighbours[first + at] * FEATURES : origin;
#pragma unroll
        for (int feature = 0; feature < FEATURES; ++feature)
            slots[s].x[feature] = x[feature] - origin[feature];
    }

    for (int left = LAUNCH_STEPS; left > 0 && progress.solved_Cs < C_count;) {
        const i64 fit = (i64)blockIdx.x * C_count + progress.solved_Cs;
        const double penalty = C[progress.solved_Cs];
        const real inverse = 1 / real(penalty);
        reset_slopes(slots, products, inverse);
        const int allowed = min(max_iter - progress.steps, (i64)left);
        const int steps = descend<false>(slots, real(tol) * inverse, allowed);
        progress.steps += steps, left -= steps;

        // K beta comes afresh from the coefficients, so that rounding does not build up along C.
        double at_origin = 0;
#pragma unroll
        for (int s = 0; s < SLOTS; ++s) products[s] = 0;
#pragma unroll
        for (int feature = 0; feature < FEATURES; ++feature) {
            real total = 0;
#pragma unroll
            for (int s = 0; s < SLOTS; ++s) total += slots[s].beta * slots[s].x[feature];
            total = block_reduce(total, Sum());
#pragma unroll
            for (int s = 0; s < SLOTS; ++s) products[s] += total * slots[s].x[feature];
            if (threadIdx.x == 0) {
                planes[fit * (FEATURES + 1) + feature] = penalty * total;
                at_origin += penalty * total * origin[feature];
            }
        }
        reset_slopes(slots, products, inverse);
        Extremes extremes;
#pragma unroll
        for (int s = 0; s < SLOTS; ++s) extremes.add(slots[s]);
        const double offset = extremes.intercept(penalty);
#pragma unroll
        for (int s = 0; s < SLOTS; ++s) {
            const int at = s * THREADS + threadIdx.x;
            if (at < count) margins[fit * count + at] = real(penalty) * products[s] + real(offset);
        }
        if (threadIdx.x == 0) {
            planes[fit * (FEATURES + 1) + FEATURES] = offset - at_origin;
            capped[fit] = progress.steps == max_iter;
        }
        if (steps < allowed || progress.steps == max_iter) progress = {progress.solved_Cs + 1, 0};
    }
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
        const int at = s * THREADS + threadIdx.x;
        if (at < count) saved[first + at] = {slots[s].beta, products[s]};
    }
    if (threadIdx.x == 0) progresses[blockIdx.x] = progress;
}
