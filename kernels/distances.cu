// Exact Euclidean distances, in two passes. The first finds each cell's nearest feature within its
// column. The second finds each cell's owner: the column whose feature is nearest, the western of
// equals. Along a row, owners never move west, so those of a few cells bound those of the rest.
// `word` is the unsigned type of the values whose gaps are filled. FAR is the row of no feature.

constexpr int BAND = 32;  // Rows whose features fit the bits of one u32.

// One thread's share of the first pass. Neighbouring threads take neighbouring columns.
struct BandOfColumn {
    i64 first_cell;
    int top, rows;
    u32 bits = 0;

    __device__ BandOfColumn(const bool* features, int height, int width) {
        top = grid_thread() / width * BAND;
        first_cell = (i64)top * width + grid_thread() % width;
        rows = min(BAND, height - top);
        for (int row = 0; row < rows; ++row)
            bits |= (u32)features[first_cell + (i64)row * width] << row;
    }
};

// The rows of the first and last feature in each band of each column.
extern "C" __global__ void band_ends(const bool* features, int height, int width, i64 threads,
                                     int* firsts, int* lasts) {
    if (grid_thread() >= threads) return;
    const BandOfColumn band(features, height, width);
    firsts[grid_thread()] = band.bits ? band.top + __ffs(band.bits) - 1 : FAR;
    lasts[grid_thread()] = band.bits ? band.top + 31 - __clz(band.bits) : -FAR;
}

// By now `firsts` also covers all the bands below each one, and `lasts` all those above.
extern "C" __global__ void nearest_rows(const bool* features, int height, int width, i64 threads,
                                        const int* firsts, const int* lasts, int* nearest) {
    const i64 thread = grid_thread();
    if (thread >= threads) return;
    const BandOfColumn band(features, height, width);
    const int below_band = thread + width < threads ? firsts[thread + width] : FAR;
    int above = thread >= width ? lasts[thread - width] : -FAR;
    for (int offset = 0; offset < band.rows; ++offset) {
        const int row = band.top + offset;
        const u32 ahead = band.bits >> offset;
        const int below = ahead ? row + __ffs(ahead) - 1 : below_band;
        if (ahead & 1) above = row;
        const bool southern = above == -FAR || (below != FAR && below - row < row - above);
        nearest[band.first_cell + (i64)offset * width] = southern ? below : above;
    }
}

__device__ inline double no_distance() { return __longlong_as_double(0x7ff0000000000000LL); }

// The search for the owner of one cell.
struct Search {
    const int* nearest;  // Of the cell's row.
    int row, cell;
    double aspect;
    int owner;
    double square = no_distance();

    __device__ void try_columns(int west, int east, int step) {
        for (int column = west; column <= east; column += step) {
            const int feature = nearest[column];
            const double rise = (feature - row) * aspect, run = cell - column;
            const double tried = run * run + rise * rise;
            if (feature != FAR && tried < square) square = tried, owner = column;
        }
    }
};

// `owners` has a row's `anchors` entries, for every 32nd cell up to the first past the row's end.
// A warp finds the owner of each `stride`th anchor, between those of every `known`th, if any.
extern "C" __global__ void anchor_owners(const int* nearest, int height, int width, double aspect,
                                         int anchors, int stride, int known, int* owners) {
    const int in_row = (anchors + stride - 1) / stride;
    const i64 warp = grid_thread() / WARP;
    if (warp >= (i64)height * in_row) return;  // Whole warps leave, here and below.
    const int row = warp / in_row, anchor = warp % in_row * stride;
    int* of_row = owners + (i64)row * anchors;
    int west = 0, east = width - 1;
    if (known) {
        const int before = anchor - anchor % known;
        if (before == anchor) return;
        west = of_row[before];
        if (before + known < anchors) east = of_row[before + known];
    }
    Search search{nearest + (i64)row * width, row, anchor * WARP, aspect, east};
    search.try_columns(west + lane_index(), east, WARP);
    const double least = warp_reduce(search.square, Least());
    const int owner = warp_reduce(search.square == least ? search.owner : east, Least());
    if (lane_index() == 0) of_row[anchor] = owner;
}

// A thread's own cell. Its neighbours try the same columns, so each read serves them all.
__device__ inline Search search_cell(const int* nearest, int width, double aspect, int anchors,
                                     const int* owners) {
    const int row = grid_thread() / width, cell = grid_thread() % width;
    const int* bounds = owners + (i64)row * anchors + cell / WARP;
    Search search{nearest + (i64)row * width, row, cell, aspect, cell};
    if (search.nearest[cell] == row) search.square = 0;
    else search.try_columns(bounds[0], bounds[1], 1);
    return search;
}

extern "C" __global__ void measure_cells(const int* nearest, i64 cells, int width, double aspect,
                                         int anchors, const int* owners, double unit, float* out) {
    if (grid_thread() >= cells) return;
    out[grid_thread()] = unit * sqrt(search_cell(nearest, width, aspect, anchors, owners).square);
}

// Only gaps are written, and only valid cells are read.
extern "C" __global__ void fill_cells(const int* nearest, i64 cells, int width, double aspect,
                                      int anchors, const int* owners, word* values) {
    if (grid_thread() >= cells) return;
    const Search search = search_cell(nearest, width, aspect, anchors, owners);
    if (search.nearest[search.cell] != search.row)
        values[grid_thread()] = values[(i64)search.nearest[search.owner] * width + search.owner];
}
