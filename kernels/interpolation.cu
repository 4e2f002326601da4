// Inverse-distance weighting. A block takes a tile of TILE x TILE cells, whose threads all read the
// same shortlist of points. Each finds its nearest points one after another, so it keeps no list.

extern "C" __global__ void weigh_points(i64 first, i64 end, const double* points,
                                        const double* values, const i64* starts,
                                        const i64* shortlists, double aspect, int count,
                                        double power, int top, int height, int width, float* out) {
    const int tile = first / blockDim.x + blockIdx.x, in_row = (width + TILE - 1) / TILE;
    const int row = tile / in_row * TILE + threadIdx.x / TILE;
    const int column = tile % in_row * TILE + threadIdx.x % TILE;
    if (row >= height || column >= width) return;
    double total = 0, weights = 0, nearest = 0, last_square = -1;
    i64 last_point = -1;
    for (int rank = 0; rank < count; ++rank) {
        double least = 0;
        i64 chosen = -1;
        for (i64 at = starts[tile]; at < starts[tile + 1]; ++at) {
            const i64 point = shortlists[at];
            const double rise = points[2 * point] - (top + row) * aspect;
            const double run = points[2 * point + 1] - column, square = rise * rise + run * run;
            if (square < last_square || (square == last_square && point <= last_point)) continue;
            if (chosen < 0 || square < least || (square == least && point < chosen))
                least = square, chosen = point;
        }
        last_square = least, last_point = chosen;
        if (rank == 0) nearest = least;
        double weight = least > 0 ? nearest / least : 1;
        if (power != 2) weight = pow(weight, power / 2);
        total += weight * values[chosen];
        weights += weight;
    }
    out[(i64)row * width + column] = total / weights;
}
