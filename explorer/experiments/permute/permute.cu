// out[i, j] = a[i, order[j]], for an m×n matrix a with any strides, counted in elements, and a dense out.
// Values are only moved, so they are words of BYTES bytes, whatever their dtype.
//
// through_shared: a block copies a band of whole rows to shared memory, and its threads gather the output from
//   there. Global memory is read and written in order; only shared memory is not.
// through_windows: for rows a few times too long for that. A block holds a piece of an output row in registers,
//   and picks its values out of a's row as that passes through shared memory, a window at a time.
// gather: each thread fetches 16 bytes of the output straight from a. For longer rows still, or very few, and
//   with BY_COLUMNS for a column-major a and out, where whole columns move.
// redo_rows: each thread looks at one row of a product with a permutation matrix, and redoes it if it is not finite.
//
// compile: BYTES=4 INDEX=int EVEN=1 HELD=40 BY_COLUMNS=0 T=float
// compile: BYTES=2 INDEX=int EVEN=0 BY_COLUMNS=1 T=bfloat16
// compile: BYTES=16 INDEX=int64 EVEN=1 BY_COLUMNS=1 T=complex128
#include "scalar.cuh"

template <int SIZE> struct Bits { using type = uint4; };
template <> struct Bits<2> { using type = unsigned short; };
template <> struct Bits<4> { using type = unsigned; };
template <> struct Bits<8> { using type = unsigned long long; };
using Word = Bits<BYTES>::type;

constexpr int WIDTH = 16 / BYTES;
using Words = Pack<Word, WIDTH>;

// An element's row and column, stepped without a division.
template <class I> struct Place {
    I row, col;
    Place(I flat, I n) : row(flat / n), col(flat - row * n) {}
    void advance(I rows, I cols, I n) {
        row += rows, col += cols;
        if (col >= n) col -= n, ++row;
    }
};

// Sixteen bytes from global to shared memory. Where the GPU can, they bypass the registers, so that a
// thread has all its loads in flight at once.
inline void start_copy(Word* target, const Word* source) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(target))),
                 "l"(source) : "memory");
#else
    *reinterpret_cast<Words*>(target) = *reinterpret_cast<const Words*>(source);
#endif
}

inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// The words from p up to the next multiple of 16 bytes.
inline int unaligned_words(const Word* p) { return (0 - reinterpret_cast<size_t>(p)) % 16 / BYTES; }

// Copies `count` neighbouring words, to a band with the same offset from 16-byte alignment. Returns the band.
inline Word* load_dense(Word* shared, const Word* source, int count) {
    const int skew = unaligned_words(source), head = min(skew, count), tail = count - (count - head) % WIDTH;
    Word* band = shared + (WIDTH - skew) % WIDTH;
#pragma unroll 4
    for (int i = head + threadIdx.x * WIDTH; i < tail; i += blockDim.x * WIDTH) start_copy(band + i, source + i);
    if (threadIdx.x < head) band[threadIdx.x] = source[threadIdx.x];
    if (tail + threadIdx.x < count) band[tail + threadIdx.x] = source[tail + threadIdx.x];
    return band;
}

#ifdef EVEN  // 1 if WIDTH divides n, so that no 16 bytes of the output straddle two rows
inline Word* load_strided(Word* band, const Word* __restrict__ source, int count, int n, int64 down, int64 across) {
    constexpr int IN_FLIGHT = BYTES > 8 ? 4 : 8;
    const int threads = blockDim.x;
    const Place<int> step(threads, n);
    Place<int> at(threadIdx.x, n);
    for (int i = threadIdx.x; i < count; i += IN_FLIGHT * threads) {
        Word words[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k, at.advance(step.row, step.col, n))
            if (i + k * threads < count) words[k] = source[at.row * down + at.col * across];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k)
            if (i + k * threads < count) band[i + k * threads] = words[k];
    }
    return band;
}

// Writes a band's `count` words, of which the first and the last few may lie outside any aligned 16 bytes.
inline void store_permuted(Word* target, const Word* band, const INDEX* __restrict__ order, int count, int n) {
    const int head = EVEN ? 0 : min(unaligned_words(target), count), tail = count - (count - head) % WIDTH;
    const int first = head + threadIdx.x * WIDTH, stride = blockDim.x * WIDTH, step = stride % n;
    int col = first % n;
#pragma unroll 4
    for (int i = first; i < tail; i += stride) {
        Words words;
        if constexpr (EVEN) {
            const auto from = *reinterpret_cast<const Pack<INDEX, WIDTH>*>(order + col);
#pragma unroll
            for (int k = 0; k < WIDTH; ++k) words.at[k] = band[i - col + from.at[k]];
        } else {
#pragma unroll
            for (int k = 0, c = col; k < WIDTH; ++k, c = c + 1 == n ? 0 : c + 1)
                words.at[k] = band[i + k - c + order[c]];
        }
        *reinterpret_cast<Words*>(target + i) = words;
        col += col + step >= n ? step - n : step;
    }
    if (!EVEN && threadIdx.x < head + count - tail) {
        const int i = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
        target[i] = band[i - i % n + order[i % n]];
    }
}

// Needs rows·n words of shared memory, and 16 bytes more.
extern "C" __global__ void __launch_bounds__(1024)
    through_shared(const Word* __restrict__ a, const INDEX* __restrict__ order, Word* __restrict__ out, int64 m,
                   int n, int rows, int64 down, int64 across) {
    extern __shared__ uint4 memory[];
    Word* shared = reinterpret_cast<Word*>(memory);
    const int64 top = int64(blockIdx.x) * rows;
    const int count = int(min(int64(rows), m - top)) * n;
    const Word* band = across == 1 && (down == n || rows == 1)
                           ? load_dense(shared, a + top * down, count)
                           : load_strided(shared, a + top * down, count, n, down, across);
    finish_copies();
    store_permuted(out + top * n, band, order, count, n);
}
#endif

#ifdef HELD  // words of the output in each of a block's 1024 threads, at most 64
// Needs `window` words of shared memory, and 16 bytes more. a's rows are dense.
extern "C" __global__ void __launch_bounds__(1024)
    through_windows(const Word* __restrict__ a, const INDEX* __restrict__ order, Word* __restrict__ out, int n,
                    int pieces, int window, int64 down) {
    extern __shared__ uint4 memory[];
    const int64 row = blockIdx.x / pieces;
    const int length = (n + 32 * pieces - 1) / (32 * pieces) * 32, start = blockIdx.x % pieces * length;
    const int first = start + threadIdx.x, left = min(start + length, n) - first;
    Bits<(BYTES > 4 ? BYTES : 4)>::type slots[HELD];  // a column's number, until its value takes its place
    unsigned long long filled = 0;
#pragma unroll
    for (int k = 0; k < HELD; ++k) slots[k] = k * 1024 < left ? order[first + k * 1024] : n;
    for (int low = 0; low < n; low += window) {
        const unsigned count = min(window, n - low);
        const Word* band = load_dense(reinterpret_cast<Word*>(memory), a + row * down + low, count);
        finish_copies();
#pragma unroll
        for (int k = 0; k < HELD; ++k) {
            const unsigned at = unsigned(slots[k]) - low;
            if (at < count && !(filled >> k & 1)) slots[k] = band[at], filled |= 1ull << k;
        }
        __syncthreads();
    }
#pragma unroll
    for (int k = 0; k < HELD; ++k)
        if (k * 1024 < left) out[row * n + first + k * 1024] = slots[k];
}
#endif

#ifdef BY_COLUMNS  // out is lines of `length` words: its columns if 1, else its rows
extern "C" __global__ void gather(const Word* __restrict__ a, const INDEX* __restrict__ order,
                                  Word* __restrict__ out, int64 count, int64 length, int64 between, int64 along) {
    const int64 first = thread_number() * WIDTH;
    if (first >= count) return;
    Place<int64> at(first, length);
    auto next = [&] {
        const Word word = BY_COLUMNS ? a[order[at.row] * between + at.col * along]
                                     : a[at.row * between + order[at.col] * along];
        at.advance(0, 1, length);
        return word;
    };
    if (first + WIDTH > count) {
        for (int64 i = first; i < count; ++i) out[i] = next();
        return;
    }
    Words words;
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) words.at[k] = next();
    *reinterpret_cast<Words*>(out + first) = words;
}
#endif

#ifdef T
template <class R> bool is_finite(R x) { return isfinite(x); }
template <class R> bool is_finite(Complex<R> x) { return isfinite(x.re) && isfinite(x.im); }

// A value that is not finite spreads over its whole row of the product, so testing the first element is enough.
extern "C" __global__ void redo_rows(const T* a, const INDEX* order, T* out, int64 m, int64 n, int64 down, int64 across) {
    const int64 row = thread_number();
    if (row >= m || is_finite(widen(out[row * n]))) return;
    for (int64 col = 0; col < n; ++col) out[row * n + col] = a[row * down + order[col] * across];
}
#endif
