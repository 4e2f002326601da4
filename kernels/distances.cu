// Exact Euclidean distances, in two passes. The first finds each cell's nearest feature within its
// column. The second finds each cell's owner: the column whose feature is nearest, the western of
// equals. Along a row, owners never move west, so those of a few cells bound those of the rest.
// `word` is the unsigned type of the values whose gaps are filled.
// `beyond` is as Beyond.rows, and `outer` as Beyond.values.
// A launch runs the threads from `first` to `end`.

constexpr int BAND = 32;  // Rows whose features fit the bits of one u32.
constexpr int FAR = 1 << 30;  // The row of no feature.

// One thread's share of the first pass. Neighbouring threads take neighbouring columns.
struct BandOfColumn {
    i64 first_cell;
    int top, rows;
    u32 bits = 0;

    __device__ BandOfColumn(i64 thread, const bool* features, int height, int width) {
        top = thread / width * BAND;
        first_cell = (i64)top * width + thread % width;
        rows = min(BAND, height - top);
        for (int row = 0; row < rows; ++row)
            bits |= (u32)features[first_cell + (i64)row * width] << row;
    }
};

// The rows of the first and last feature in each band of each column.
extern "C" __global__ void band_ends(i64 first, i64 end, const bool* features, int height,
                                     int width, const int* beyond, int* firsts, int* lasts) {
    const i64 thread = first + grid_thread();
    if (thread >= end) return;
    const BandOfColumn band(thread, features, height, width);
    firsts[thread] = band.bits ? band.top + __ffs(band.bits) - 1 : beyond[width + thread % width];
    lasts[thread] = band.bits ? band.top + 31 - __clz(band.bits) : beyond[thread % width];
}

// By now `firsts` also covers all the bands below each one, and `lasts` all those above.
extern "C" __global__ void nearest_rows(i64 first, i64 end, const bool* features, int height,
                                        int width, const int* beyond, const int* firsts,
                                        const int* lasts, int* nearest) {
    const i64 thread = first + grid_thread();
    if (thread >= end) return;
    const BandOfColumn band(thread, features, height, width);
    const int column = thread % width;
    const bool is_last = band.top + BAND >= height;
    const int below_band = is_last ? beyond[width + column] : firsts[thread + width];
    int above = band.top ? lasts[thread - width] : beyond[column];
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
extern "C" __global__ void anchor_owners(i64 first, i64 end, const int* nearest, int width,
                                         double aspect, int anchors, int* owners, int stride,
                                         int known) {
    if (first + grid_thread() >= end) return;  // Whole warps leave, here and below.
    const i64 warp = (first + grid_thread()) / WARP;
    const int in_row = (anchors + stride - 1) / stride;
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
__device__ inline Search search_cell(i64 cell, const int* nearest, int width, double aspect,
                                     int anchors, const int* owners) {
    const int row = cell / width, column = cell % width;
    const int* bounds = owners + (i64)row * anchors + column / WARP;
    Search search{nearest + (i64)row * width, row, column, aspect, column};
    if (nearest[cell] == row) search.square = 0;
    else search.try_columns(bounds[0], bounds[1], 1);
    return search;
}

extern "C" __global__ void measure_cells(i64 first, i64 end, const int* nearest, int width,
                                         double aspect, int anchors, const int* owners, double unit,
                                         float* out) {
    const i64 cell = first + grid_thread();
    if (cell >= end) return;
    out[cell] = unit * sqrt(search_cell(cell, nearest, width, aspect, anchors, owners).square);
}

// Only gaps are written, and only valid cells are read.
extern "C" __global__ void fill_cells(i64 first, i64 end, const int* nearest, int width,
                                      double aspect, int anchors, const int* owners, int height,
                                      const word* outer, word* values) {
    const i64 cell = first + grid_thread();
    if (cell >= end) return;
    const Search search = search_cell(cell, nearest, width, aspect, anchors, owners);
    if (nearest[cell] == search.row) return;
    const int row = search.nearest[search.owner];
    const word* line = row < 0 ? outer : row < height ? values + (i64)row * width : outer + width;
    values[cell] = line[search.owner];
}
