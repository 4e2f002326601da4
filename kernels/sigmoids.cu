// Platt sigmoids by Newton's method, one a block: the twin of backends/cpu/sigmoids.py.
// Needs real and MAX_STEPS.

constexpr real LOG2_E = 1.4426950408889634;

__device__ inline real total(real value) { return block_reduce(value, Sum()); }

extern "C" __global__ void fit_sigmoids(const real* margins, const real* signed_weights, int models,
                                        int samples, double ridge, double precision,
                                        double* sigmoids) {
    const real* f = margins + (i64)blockIdx.x * samples;
    const real* signs = signed_weights + (i64)(blockIdx.x / models) * samples;
    real positive = 0, negative = 0, mean = 0;
    for (int at = threadIdx.x; at < samples; at += blockDim.x) {
        positive += max(signs[at], real(0));
        negative -= min(signs[at], real(0));
        mean += f[at] * max(signs[at], -signs[at]);
    }
    positive = total(positive);
    negative = total(negative);
    const real all = positive + negative, high = (positive + 1) / (positive + 2),
               low = 1 / (negative + 2);
    mean = total(mean) / all;

    real a = 0, b = log(all / (positive * high + negative * low) - 1);
    real step_a = 0, step_b = 0, promise = 1e30;
    for (int step = 0; step < MAX_STEPS; ++step) {
        real by_a = 0, by_b = 0, aa = 0, ab = 0, bb = 0;
        for (int at = threadIdx.x; at < samples; at += blockDim.x) {
            const real x = f[at] - mean, weight = max(signs[at], -signs[at]);
            const real p = 1 / (1 + power_of_two(min((a * x + b) * LOG2_E, real(40))));
            const real residual = weight * ((signs[at] > 0 ? high : low) - p);
            const real curve = weight * p * (1 - p);
            by_a += residual * x, by_b += residual;
            aa += curve * x * x, ab += curve * x, bb += curve;
        }
        const real slope_a = total(by_a) + real(ridge) * a, slope_b = total(by_b);
        // The loss is convex, so a steep rise along the last step means that it went too far.
        if (slope_a * step_a + slope_b * step_b > promise / 2) {
            step_a /= 2, step_b /= 2, promise /= 2;
            a -= step_a, b -= step_b;
            continue;
        }
        const real curve_a = total(aa) + real(ridge), cross = total(ab), curve_b = total(bb);
        const real determinant = curve_a * curve_b - cross * cross;
        if (!(determinant > 0)) break;
        step_a = (cross * slope_b - curve_b * slope_a) / determinant;
        step_b = (cross * slope_a - curve_a * slope_b) / determinant;
        promise = -(slope_a * step_a + slope_b * step_b);
        a += step_a, b += step_b;
        if (promise < 16 * real(precision) * all) break;
    }
    if (threadIdx.x == 0) {
        sigmoids[2 * (i64)blockIdx.x] = a;
        sigmoids[2 * (i64)blockIdx.x + 1] = b - (double)a * mean;
    }
}
