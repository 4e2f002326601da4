// Large RBF SVMs, solved one working set at a time: the twin of backends/cpu/fold_fits.py.
// A fit is one kernel, one fold and a run of C values. A round is two launches: one block for each
// fit solves a working set, and then many blocks for each fit update the slopes of all its samples.
// Needs CELLS, PROGRESS and ROUND_STEPS too. SLOTS is 2: a thread holds one member of each half.

constexpr int NOBODY = -1;
constexpr int SET_SIZE = SLOTS * THREADS;

// What a fit keeps between rounds. It starts as zeros.
struct Fit {
    i64 finished, rounds, solved_Cs, steps, changes;
};

struct Candidate {
    real steepness;
    int sample;

    __device__ void consider(Candidate other) {
        if (other.steepness > steepness) *this = other;
    }
};

// The steepest riser and faller outside the working set, among one thread's samples.
struct Survey {
    Extremes extremes;
    Candidate best[2];

    __device__ Survey(const Variable* variables, const bool* taken, int samples) {
        best[0] = best[1] = {-infinity(), NOBODY};
#pragma unroll 4
        for (int at = threadIdx.x; at < samples; at += THREADS) {
            const Variable each = variables[at];
            extremes.add(each);
            if (taken[at]) continue;
            if (each.can_rise()) best[0].consider({each.slope, at});
            if (each.can_fall()) best[1].consider({-each.slope, at});
        }
    }

    // Of two threads' candidates, one thread takes the better riser and the other the better faller.
    __device__ int recruit() const {
        __shared__ Candidate all[2][THREADS];
        all[0][threadIdx.x] = best[0], all[1][threadIdx.x] = best[1];
        __syncthreads();
        const int first = threadIdx.x % (THREADS / 2);
        Candidate riser = all[0][first], faller = all[1][first];
        riser.consider(all[0][first + THREADS / 2]);
        faller.consider(all[1][first + THREADS / 2]);
        if (threadIdx.x == first) return riser.sample;
        return faller.sample == riser.sample ? NOBODY : faller.sample;
    }
};

// Samples that take no part have a target of 0, so their slope is just -K beta.
__device__ inline void move_targets(Variable* variables, int samples, double by) {
    for (int at = threadIdx.x; at < samples; at += THREADS) {
        Variable& each = variables[at];
        each.slope += ((each.upper > 0) - (each.lower < 0)) * by;
    }
}

// Solves for the members, and lists the changes in `terms`. Returns the steps taken.
__device__ inline int solve_members(const int (&members)[SLOTS], const real* points, int samples,
                                    Variable* variables, real tolerance, int most_steps, Term* terms,
                                    i64& changes) {
    Slot slots[SLOTS];
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
        const int sample = max(members[s], 0);
        static_cast<Variable&>(slots[s]) = variables[sample];
        if (members[s] == NOBODY) slots[s].place(0, 0);
#pragma unroll
        for (int feature = 0; feature < FEATURES; ++feature)
            slots[s].x[feature] = points[(i64)feature * samples + sample];
    }
    const int steps = descend<true>(slots, tolerance, most_steps);
    changes = 0;
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
        const real change = members[s] == NOBODY ? 0 : slots[s].beta - variables[members[s]].beta;
        u32 count;
        Term& term = terms[changes + block_prefix(change != 0, count)];
        changes += count;
        if (change == 0) continue;
        variables[members[s]].beta = slots[s].beta;
        term.weight = change;
#pragma unroll
        for (int feature = 0; feature < FEATURES; ++feature) term.x[feature] = slots[s].x[feature];
    }
    return steps;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
solve_working_sets(const real* points, int samples, int problems, int folds, Fit* fits,
                   Variable* variables, Term* terms, bool* taken, int* newest,
                   const real* signed_weights, const int* fold, const double* C, int C_count,
                   int C_each, double tol, i64 max_iter, real* margins, double* intercepts,
                   i64* steps) {
    Fit fit = fits[blockIdx.x];
    if (fit.finished) return;
    const int problem = blockIdx.x % problems, kernel = problem / folds, held_out = problem % folds;
    const int end_C = C_count - blockIdx.x / problems * C_each, first_C = max(0, end_C - C_each);
    variables += (i64)blockIdx.x * samples, taken += (i64)blockIdx.x * samples;
    if (fit.rounds++ == 0) {
        for (int at = threadIdx.x; at < samples; at += THREADS)
            variables[at].place(fold[at] == held_out ? 0 : signed_weights[at], 0);
        move_targets(variables, samples, 1 / C[first_C]);
        newest[grid_thread()] = NOBODY;
    }

    for (int which = first_C + fit.solved_Cs; !fit.finished; ++which) {
        const Survey survey(variables, taken, samples);
        const real enough = tol / C[which], violation = survey.extremes.violation();
        if (violation > enough && fit.steps < max_iter) {
            // The newer half of the last set stays, which prevents zigzags.
            const int members[SLOTS] = {newest[grid_thread()], survey.recruit()};
            if (members[0] != NOBODY) taken[members[0]] = false;
            if (members[1] != NOBODY) taken[members[1]] = true;
            newest[grid_thread()] = members[1];
            fit.steps += 1 + solve_members(members, points + (i64)kernel * FEATURES * samples, samples,
                                           variables, max(enough / 2, real(PROGRESS) * violation),
                                           min(max_iter - fit.steps, (i64)ROUND_STEPS),
                                           terms + (i64)blockIdx.x * SET_SIZE, fit.changes);
            break;
        }
        const double offset = survey.extremes.intercept(C[which]);
        for (int at = threadIdx.x; at < samples; at += THREADS)
            if (fold[at] == held_out)
                margins[((i64)kernel * C_count + which) * samples + at] =
                    offset - C[which] * variables[at].slope;
        const i64 result = (i64)problem * C_count + which;
        if (threadIdx.x == 0) intercepts[result] = offset, steps[result] = fit.steps;
        fit = {which + 1 == end_C, fit.rounds, fit.solved_Cs + 1, 0, 0};
        if (!fit.finished) move_targets(variables, samples, 1 / C[which + 1] - 1 / C[which]);
    }
    __syncthreads();
    if (threadIdx.x == 0) fits[blockIdx.x] = fit;
}

// A tile is THREADS x CELLS samples of one fit.
extern "C" __global__ void __launch_bounds__(THREADS)
update_slopes(const real* __restrict__ points, int samples, int problems, int folds,
              const Fit* __restrict__ fits, Variable* __restrict__ variables,
              const Term* __restrict__ terms, int first_tile) {
    const int tiles = (samples - 1) / (THREADS * CELLS) + 1, tile = first_tile + blockIdx.x;
    const int fit = tile / tiles, first = tile % tiles * THREADS * CELLS + threadIdx.x;
    const int changes = fits[fit].changes;
    if (!changes || first >= samples) return;
    points += (i64)(fit % problems / folds) * FEATURES * samples;
    real x[CELLS][FEATURES], sums[CELLS] = {};
#pragma unroll
    for (int cell = 0; cell < CELLS; ++cell)
#pragma unroll
        for (int feature = 0; feature < FEATURES; ++feature)
            x[cell][feature] = points[(i64)feature * samples + min(first + cell * THREADS, samples - 1)];
    add_kernel_sums<false>(sums, x, terms + (i64)fit * SET_SIZE, changes);
#pragma unroll
    for (int cell = 0; cell < CELLS; ++cell)
        if (first + cell * THREADS < samples)
            variables[(i64)fit * samples + first + cell * THREADS].slope -= sums[cell];
}
