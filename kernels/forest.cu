// Decision trees: the twin of backends/cpu/forest.py. A thread takes one row down every tree.

extern "C" __global__ void sum_votes(const float* X, i64 rows, int columns, const u32* roots,
                                     const u32* links, const float* limits, int trees, u32* sums) {
    const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    u32 total = 0;
    for (int tree = 0; tree < trees; ++tree) {
        i64 node = roots[tree];
        while (links[4 * node + 1])
            node = links[4 * node + (X[row * columns + links[4 * node]] <= limits[node] ? 1 : 2)];
        total += links[4 * node + 3];
    }
    sums[row] = total;
}
