// The loops of the validation measures that CuPy lacks. A thread takes every nth item.

// CuPy's bincount waits for the host twice, and may keep a copy of the counts for every block.
extern "C" __global__ void add_counts(i64* counts, const u32* keys, i64 size) {
    // Equal keys in a row share one atomic addition, so that a few common keys do not queue.
    u32 current = 0;
    u64 run = 0;
    for (i64 at = grid_thread(); at < size; at += (i64)gridDim.x * blockDim.x) {
        if (keys[at] != current) {
            if (run) atomicAdd((u64*)counts + current, run);
            current = keys[at];
            run = 0;
        }
        ++run;
    }
    if (run) atomicAdd((u64*)counts + current, run);
}

extern "C" __global__ void tie_draws(const i64* cells, i64 size, u64 seed, u32 stream, u64* draws) {
    for (i64 at = grid_thread(); at < size; at += (i64)gridDim.x * blockDim.x) {
        const uint4 words = philox(seed, (u32)cells[at], (u32)(cells[at] >> 32), 0, stream);
        draws[at] = (u64)words.x << 32 | words.y;
    }
}
