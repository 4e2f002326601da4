// Weighted sums of rows and columns, in the order that backends/protocol/filters.py states.
// `given` is the type of the source's cells. A launch makes the cells of `out` from `first` to
// `end`, with a thread for each.

// The rows of `source`, mixed by the protocol's `Taps`.
struct MixedRows {
    const given* source;
    int height, width, first_line, step, phases, taps;
    const float* weights;

    __device__ float at(int row, int column) const {
        const int begin = first_line + step * (row / phases), end = min(taps, height - begin);
        const float* phase = weights + (i64)(row % phases) * taps;
        const auto term = [&](int tap) {
            return phase[tap] * (float)source[(i64)(begin + tap) * width + column];
        };
        float total = 0;
        int tap = max(0, -begin);
        for (; tap + 3 <= end; tap += 3) total += term(tap) + term(tap + 1) + term(tap + 2);
        for (; tap < end; ++tap) total += term(tap);
        return total;
    }
};

// The sum along a row around `column`, of `value(column)` for those from 0 to `width`.
template <class Value>
__device__ inline float smooth(const float* across, int radius, int column, int width, Value value) {
    const auto or_zero = [&](int at) { return 0 <= at && at < width ? value(at) : 0.0f; };
    float total = across[radius] * value(column);
    for (int away = radius; away > 0; --away)
        total += across[radius - away] * (or_zero(column - away) + or_zero(column + away));
    return total;
}

// `out` is a window, `columns` wide, whose corner is at `top`, `left`.
extern "C" __global__ void mix_rows(i64 first, i64 end, const given* source, int height, int width,
                                    int first_line, int step, int phases, int taps,
                                    const float* weights, int top, int left, int columns,
                                    float* out) {
    const i64 cell = first + grid_thread();
    const MixedRows rows{source, height, width, first_line, step, phases, taps, weights};
    if (cell < end) out[cell] = rows.at(top + cell / columns, left + cell % columns);
}

// `mixed` has the rows of `out`, and as much of a radius on either side as the grid has.
extern "C" __global__ void smooth_rows(i64 first, i64 end, const float* mixed, const float* across,
                                       int radius, int width, int left, int columns, float* out) {
    const i64 cell = first + grid_thread();
    const auto value = [&](int column) { return mixed[cell / columns * width + column]; };
    if (cell < end) out[cell] = smooth(across, radius, left + cell % columns, width, value);
}

extern "C" __global__ void blur_cells(i64 first, i64 end, const given* source, int height,
                                      int width, int first_line, int step, int phases, int taps,
                                      const float* weights, const float* across, int radius,
                                      const i64* cells, float* out) {
    const i64 index = first + grid_thread();
    if (index >= end) return;
    const MixedRows rows{source, height, width, first_line, step, phases, taps, weights};
    const int row = cells[index] / width;
    const auto value = [&](int column) { return rows.at(row, column); };
    out[index] = smooth(across, radius, cells[index] % width, width, value);
}
