// Weighted sums of rows and columns, in the order that backends/protocol/filters.py states.
// `given` is the type of the source's cells. A launch makes the cells of `out` from `first` to
// `end`, with a thread for each.

// The rows of `source`, mixed by the protocol's `Taps`. `out` is a window, `columns` wide, whose
// corner is at `top`, `left`.
extern "C" __global__ void mix_rows(i64 first, i64 end, const given* source, int height, int width,
                                    int first_line, int step, int phases, int taps,
                                    const float* weights, int top, int left, int columns,
                                    float* out) {
    const i64 cell = first + grid_thread();
    if (cell >= end) return;
    const int row = top + cell / columns, column = left + cell % columns;
    const int begin = first_line + step * (row / phases), stop = min(taps, height - begin);
    const float* phase = weights + (i64)(row % phases) * taps;
    const auto term = [&](int tap) {
        return phase[tap] * (float)source[(i64)(begin + tap) * width + column];
    };
    float total = 0;
    int tap = max(0, -begin);
    for (; tap + 3 <= stop; tap += 3) total += term(tap) + term(tap + 1) + term(tap + 2);
    for (; tap < stop; ++tap) total += term(tap);
    out[cell] = total;
}

// `mixed` has the rows of `out`, and as much of a radius on either side as the grid has.
extern "C" __global__ void smooth_rows(i64 first, i64 end, const float* mixed, const float* across,
                                       int radius, int width, int left, int columns, float* out) {
    const i64 cell = first + grid_thread();
    if (cell >= end) return;
    const float* line = mixed + cell / columns * width;
    const int column = left + cell % columns;
    const auto or_zero = [&](int at) { return 0 <= at && at < width ? line[at] : 0.0f; };
    float total = across[radius] * line[column];
    for (int away = radius; away > 0; --away)
        total += across[radius - away] * (or_zero(column - away) + or_zero(column + away));
    out[cell] = total;
}
