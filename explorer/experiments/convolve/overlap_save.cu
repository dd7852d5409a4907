// Overlap-save convolution, in one pass over memory. layout.cuh has the formula.
//
// A block takes a tile of x with COLS columns, and convolves it circularly with the filter, by FFTs that stay in
// registers and shared memory. It discards the first rows and columns, which have wrapped around, and writes the rest.
// A tile of several rows is transformed as one long line, and so is the filter, with its rows padded to COLS. What
// then wraps from one row into the next also lands in the discarded columns.
//
// For a real x, a block transforms two neighbouring tiles at once, as the real and the imaginary part. A real filter
// keeps them apart.
//
// compile: SAMPLE=float RADICES=16,16,8 COLS=2048 THREADS=128 BLOCKS=8
// compile: SAMPLE=double RADICES=16,16,16 COLS=64 THREADS=256 BLOCKS=2
// compile: SAMPLE=complex64 RADICES=16,16,8,8 COLS=128 THREADS=1024 BLOCKS=1
// compile: SAMPLE=complex128 RADICES=8,8,8 COLS=512 THREADS=64 BLOCKS=8
#include "block_fft.cuh"
#include "layout.cuh"

template <class R> R real_part(R);
template <class R> R real_part(Complex<R>);
using T = SAMPLE;
using Real = decltype(real_part(T{}));
using Value = Complex<Real>;
using Fft = BlockFft<Value, RADICES>;
using Values = Value[Fft::PARTS];

constexpr int ROWS = Fft::N / COLS, TILES = sizeof(Value) / sizeof(T);
static_assert(ROWS == 1 || Fft::STRIDE % COLS == 0, "A thread's samples must be in one row or in one column.");

// The part of an image that a tile covers.
template <class S> struct Window {
    S* corner;
    int64 pitch;
    Inside has_row, has_col;

    Window(S* image, int64 rows, int64 cols, int64 top, int64 left)
        : corner(image + top * cols + left), pitch(cols), has_row(top, rows, ROWS), has_col(left, cols, COLS) {}

    // Calls work(k, element) for each point j + k·STRIDE of the tile that is inside the image.
    template <class F> __forceinline__ void for_each(unsigned j, F work) const {
        constexpr int DOWN = Fft::STRIDE / COLS, ALONG = Fft::STRIDE % COLS;
        const int row = ROWS > 1 ? j / COLS : 0, col = ROWS > 1 ? j % COLS : j;
        S* const start = corner + row * pitch + col;
#pragma unroll
        for (int k = 0; k < Fft::PARTS; ++k)
            if ((ROWS == 1 || has_row(row + k * DOWN)) && has_col(col + k * ALONG))
                work(k, start[k * DOWN * pitch + k * ALONG]);
    }
};

// The place in v of a sample of the block's first or second tile.
__forceinline__ T& part(Value& v, int tile) { return reinterpret_cast<T*>(&v)[tile]; }

__forceinline__ void read(Values& v, int tile, const Window<const T>& source, unsigned j) {
    source.for_each(j, [&](int k, const T& sample) { part(v[k], tile) = read_only<1>(&sample).at[0]; });
}

__forceinline__ void clear(Values& v) {
#pragma unroll
    for (Value& value : v) value = {};
}

__forceinline__ Tile<Value> one_line(const Value* twiddles) {
    extern __shared__ Value shared[];
    return {shared, twiddles, THREADS, 1, 1, Fft::CELLS, 1};
}

// The spectrum of each filter, divided by N, with one block for each. Both kernels need CELLS values of shared memory.
extern "C" __global__ void __launch_bounds__(THREADS) spectra(const T* h, const Value* twiddles, Value* out, Layout s) {
    const Window<const T> taps(h + blockIdx.x * s.h_step, s.h_rows, s.h_cols, 0, 0);
    out += int64(blockIdx.x) * Fft::N;
    Fft::forward(
        one_line(twiddles), [&](Values& v, int, unsigned j) { clear(v), read(v, 0, taps, j); },
        [&](Value (&v)[Fft::LAST], int, int j) {
#pragma unroll
            for (int k = 0; k < Fft::LAST; ++k) out[j + k * (Fft::N / Fft::LAST)] = Real(1.0 / Fft::N) * v[k];
        });
}

// Each tile gives ROWS − (h_rows − 1) rows of `width` outputs. `width` is at most COLS − (h_cols − 1).
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    overlap_save(const T* x, const Value* spectrum, const Value* twiddles, T* out, Layout s, int width) {
    const Place place = this_block(s);
    const int skipped_rows = s.h_rows - 1, skipped_cols = COLS - width;
    const int64 top = ROWS > 1 ? int64(place.down) * (ROWS - skipped_rows) - skipped_rows : 0;
    const int64 left = int64(place.across) * TILES * width - skipped_cols;
    x += place.entry * s.x_step, out += place.entry * s.out_rows * s.out_cols;
    spectrum += s.h_step ? int64(place.entry) * Fft::N : 0;

    const auto load = [&](Values& v, int, unsigned j) {
        clear(v);
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            read(v, tile, {x, s.x_rows, s.x_cols, top + s.row_start, left + tile * width + s.col_start}, j);
    };
    const auto store = [&](Values& v, int, unsigned j) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            Window<T> target(out, s.out_rows, s.out_cols, top, left + tile * width);
            target.has_row.start_at(skipped_rows), target.has_col.start_at(skipped_cols);
            target.for_each(j, [&](int k, T& output) { output = part(v[k], tile); });
        }
    };
    const auto filter = [&](int, int frequency) { return read_only<1>(spectrum + frequency).at[0]; };
    Fft::convolve(one_line(twiddles), load, filter, store);
}
