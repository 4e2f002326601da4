// Least travel costs, by relaxation: each cell takes the cheapest way through a neighbour, until
// none gets cheaper. A block settles one tile of TILE x TILE cells in shared memory, a thread a
// cell. A launch takes every second tile of every second row, so no two of its tiles touch.

constexpr int SIDE = TILE + 2;  // With a rim of the neighbouring tiles' cells.
constexpr int MAX_PASSES = 2 * TILE;  // Keeps a launch short. A maze goes on in the next.

// `waiting` marks the tiles whose rim has changed. It has a spare tile on every side.
extern "C" __global__ void __launch_bounds__(TILE * TILE)
relax_tiles(i64 first, i64 end, const float* friction, int height, int width, double half_down,
            double half_across, double half_diagonal, u8* waiting, double* costs, int first_down,
            int first_across, int in_row) {
    __shared__ double cost[SIDE * SIDE];
    __shared__ float resistance[SIDE * SIDE];
    const int tile = first / blockDim.x + blockIdx.x;
    const int down = first_down + 2 * (tile / in_row), across = first_across + 2 * (tile % in_row);
    const int marks_in_row = (width + TILE - 1) / TILE + 2;
    u8* mark = waiting + (i64)(down + 1) * marks_in_row + across + 1;
    if (!*mark) return;  // The whole block leaves: the mark is cleared only after a barrier.

    const float barrier = __uint_as_float(0x7f800000u);
    for (int at = threadIdx.x; at < SIDE * SIDE; at += TILE * TILE) {
        const int row = down * TILE + at / SIDE - 1, column = across * TILE + at % SIDE - 1;
        const bool inside = 0 <= row && row < height && 0 <= column && column < width;
        cost[at] = inside ? costs[(i64)row * width + column] : barrier;
        resistance[at] = inside ? friction[(i64)row * width + column] : barrier;
    }
    __syncthreads();
    if (threadIdx.x == 0) *mark = 0;

    const int y = threadIdx.x / TILE, x = threadIdx.x % TILE, here = (y + 1) * SIDE + x + 1;
    const double before = cost[here];
    double least = before;
    for (int pass = 1;; ++pass) {
#pragma unroll
        for (int way = 0; way < 9; ++way) {
            const int dy = way / 3 - 1, dx = way % 3 - 1, near = here + dy * SIDE + dx;
            if (!dy && !dx) continue;
            const double half_step = !dx ? half_down : !dy ? half_across : half_diagonal;
            const double tried =
                cost[near] + half_step * ((double)resistance[near] + resistance[here]);
            if (tried < least) least = tried;
        }
        if (!__syncthreads_or(least < cost[here])) break;
        if (pass == MAX_PASSES) {
            if (threadIdx.x == 0) *mark = 1;
            break;
        }
        cost[here] = least;
        __syncthreads();
    }

    if (least < before) {  // Never so off the grid, where every step is infinite.
        costs[(i64)(down * TILE + y) * width + across * TILE + x] = least;
        const int dy = (y == TILE - 1) - (y == 0), dx = (x == TILE - 1) - (x == 0);
        if (dy) mark[dy * marks_in_row] = 1;  // Several threads may write, but all the same value.
        if (dx) mark[dx] = 1;
        if (dy && dx) mark[dy * marks_in_row + dx] = 1;
    }
}
