// Weighted sums of rows and columns, in the order that backends/protocol/filters.py states.
// `given` is the type of the source's cells. A thread makes one cell, next to its neighbour's.

struct Taps {
    int first, step, phases, count;
    const float* weights;

    // One line's sum, over a source of `length` values that lie `pitch` apart.
    __device__ float mix(int line, const given* source, int length, i64 pitch) const {
        const int begin = first + step * (line / phases), end = min(count, length - begin);
        const float* phase = weights + (i64)(line % phases) * count;
        const auto term = [&](int tap) { return phase[tap] * (float)source[(begin + tap) * pitch]; };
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
extern "C" __global__ void mix_rows(const given* source, int height, int width, int first, int step,
                                    int phases, int count, const float* weights, int top, int left,
                                    int columns, i64 cells, float* out) {
    if (grid_thread() >= cells) return;
    const int row = top + grid_thread() / columns, column = left + grid_thread() % columns;
    const Taps taps{first, step, phases, count, weights};
    out[grid_thread()] = taps.mix(row, source + column, height, width);
}

extern "C" __global__ void mix_columns(const given* source, int width, int first, int step,
                                       int phases, int count, const float* weights, int columns,
                                       i64 cells, float* out) {
    if (grid_thread() >= cells) return;
    const given* line = source + grid_thread() / columns * width;
    const Taps taps{first, step, phases, count, weights};
    out[grid_thread()] = taps.mix(grid_thread() % columns, line, width, 1);
}

// `mixed` has the rows of `out`, and as much of a radius on either side as the grid has.
extern "C" __global__ void smooth_rows(const float* mixed, int width, const float* across,
                                       int radius, int left, int columns, i64 cells, float* out) {
    if (grid_thread() >= cells) return;
    const float* line = mixed + grid_thread() / columns * width;
    const auto value = [&](int column) { return line[column]; };
    out[grid_thread()] = smooth(across, radius, left + grid_thread() % columns, width, value);
}

extern "C" __global__ void blur_cells(const given* source, int height, int width, int first,
                                      int step, int phases, int count, const float* weights,
                                      const float* across, int radius, const i64* wanted, i64 cells,
                                      float* out) {
    if (grid_thread() >= cells) return;
    const int row = wanted[grid_thread()] / width;
    const Taps taps{first, step, phases, count, weights};
    const auto value = [&](int column) { return taps.mix(row, source + column, height, width); };
    out[grid_thread()] = smooth(across, radius, wanted[grid_thread()] % width, width, value);
}
