// out = ifft(fft(x)·h) along one axis, reading and writing each value once. out may be x.
//
// A block takes LINES of the `count` lines: rows of a (count, POINTS) array, or with COLUMNS, neighbouring
// columns of a (batch, POINTS, count) array. Rows are dense, and start a pitch apart. The transforms have N
// points, the product of RADICES. If POINTS is less, lines are padded with zeros and cut again afterwards, and
// h is POINTS times too large: see fused.py.
//
// The forward transform is one pass for each radix, by decimation in frequency. In a pass a thread takes
// `radix` values, transforms them in registers, and puts them back where they were in shared memory. That
// leaves the spectrum in digit-reversed order, which does no harm: the inverse undoes the same passes
// backwards. The innermost pass goes forward, through h and back without leaving the registers, and the
// outermost reads and writes global memory directly.
//
// compile: T=complex64 POINTS=2048 RADICES=16,16,8 LINES=4 COLUMNS=1 THREADS=512 BLOCKS=2 ONCE=1
// compile: T=complex128 POINTS=101 RADICES=10,7,3 LINES=4 COLUMNS=0 THREADS=128 BLOCKS=1 ONCE=1
// compile: T=complex64 POINTS=13 RADICES=13 LINES=128 COLUMNS=0 THREADS=128 BLOCKS=1 ONCE=0
#include "butterflies.cuh"

using Real = decltype(T::re);

constexpr int radix(int pass) {
    constexpr int radices[] = {RADICES, 0};
    return radices[pass];
}
// The length of the transforms that remain before a pass.
constexpr int span(int pass) { return radix(pass) ? radix(pass) * span(pass + 1) : 1; }
// Each pass has a (radix − 1) × span(pass + 1) table: row k − 1 holds exp(−2πi·jk / span(pass)).
constexpr int table_start(int pass) { return pass ? table_start(pass - 1) + span(pass - 1) - span(pass) : 0; }

constexpr int N = span(0), PARTS = radix(0);
// The first pass splits a line into PARTS parts. Later, neighbouring threads work on neighbouring parts, which
// an odd pitch puts in different banks.
constexpr int PITCH = span(1) | 1;
constexpr int STEP = COLUMNS ? LINES : 1;  // between a part's neighbouring points in shared memory

// With ONCE, the load has an evict-first hint, so that the output stays in the cache for the other axis.
template <class R> Complex<R> read_once(const Complex<R>* from) {
    if constexpr (!ONCE) {
        return *from;
    } else if constexpr (sizeof(R) == 4) {
        const float2 z = __ldcs(reinterpret_cast<const float2*>(from));
        return {z.x, z.y};
    } else {
        const double2 z = __ldcs(reinterpret_cast<const double2*>(from));
        return {z.x, z.y};
    }
}

inline int64 offset(int64 line, int64 point, int64 pitch) {
    return COLUMNS ? point * pitch + line : line * pitch + point;
}

struct Block {
    const T *x, *h, *twiddles;
    T *out, *shared;
    int64 x_pitch, out_pitch;
    int lines;

    T* cell(int line, int part, int point) const {
        return shared + (part * PITCH + point) * STEP + line * (COLUMNS ? 1 : PARTS * PITCH);
    }
};

// Shares a pass's butterflies among the threads, so that neighbouring threads touch neighbouring memory.
template <int PASS, class F> __forceinline__ void for_each_butterfly(const Block& block, F work) {
    constexpr unsigned PER_LINE = N / radix(PASS), ALL = LINES * PER_LINE;
#pragma unroll 1
    for (unsigned first = 0; first < ALL; first += THREADS) {
        const unsigned i = first + threadIdx.x, line = COLUMNS ? i % LINES : i / PER_LINE;
        if ((ALL % THREADS == 0 || i < ALL) && line < block.lines) work(line, COLUMNS ? i / LINES : i % PER_LINE);
    }
}

// v[k] times the k-th power of its root. Some powers are a product of two in the table, which saves loads.
template <int PASS, bool INVERSE, int RADIX> __forceinline__ void twiddle(const Block& block, T (&v)[RADIX], int j) {
    constexpr int START = table_start(PASS), STRIDE = span(PASS + 1);
    T w[RADIX];
#pragma unroll
    for (int k = 1; k < RADIX; ++k) {
        const int low = k % 4 ? k % 4 : k;
        w[k] = low == k ? block.twiddles[START + (k - 1) * STRIDE + j] : w[low] * w[k - low];
        v[k] = v[k] * conjugate_if<INVERSE>(w[k]);
    }
}

// v holds the terms whose frequencies are `lowest` plus multiples of N / RADIX.
template <int RADIX> __forceinline__ void filter(const Block& block, T (&v)[RADIX], int lowest) {
    constexpr Real SCALE = 1.0 / N / (POINTS < N ? POINTS : 1);
    dft<false>(v);
#pragma unroll
    for (int k = 0; k < RADIX; ++k) v[k] = v[k] * (SCALE * block.h[lowest + k * (N / RADIX)]);
    dft<true>(v);
}

// The position of the frequency with these digits, after the passes from PASS to the last but one.
template <int PASS> __forceinline__ unsigned reversed(unsigned digits) {
    constexpr unsigned RADIX = radix(PASS), STRIDE = span(PASS + 1);
    if constexpr (STRIDE == 1) return 0;
    else return digits % RADIX * STRIDE + reversed<PASS + 1>(digits / RADIX);
}

template <int PASS, bool INVERSE> __forceinline__ void shared_pass(const Block& block) {
    constexpr int RADIX = radix(PASS), STRIDE = span(PASS + 1);
    __syncthreads();
    for_each_butterfly<PASS>(block, [&](int line, unsigned number) {
        const unsigned rest = number / PARTS, j = rest % STRIDE;
        T* cells = block.cell(line, number % PARTS, STRIDE == 1 ? reversed<1>(rest) : (rest - j) * RADIX + j);
        T v[RADIX];
#pragma unroll
        for (int k = 0; k < RADIX; ++k) v[k] = cells[k * STRIDE * STEP];
        if constexpr (STRIDE == 1) filter(block, v, number);
        else if constexpr (INVERSE) twiddle<PASS, true>(block, v, j), dft<true>(v);
        else dft<false>(v), twiddle<PASS, false>(block, v, j);
#pragma unroll
        for (int k = 0; k < RADIX; ++k) cells[k * STRIDE * STEP] = v[k];
    });
}

template <int PASS> __forceinline__ void there_and_back(const Block& block) {
    shared_pass<PASS, false>(block);
    if constexpr (span(PASS + 1) > 1) there_and_back<PASS + 1>(block), shared_pass<PASS, true>(block);
}

template <int STRIDE> __forceinline__ void filter_block(const Block& block) {
    auto exists = [](int j, int k) {  // resolved at compile time for all but one k
        return (k + 1) * STRIDE <= POINTS || (k * STRIDE < POINTS && k * STRIDE + j < POINTS);
    };
    auto load = [&](T (&v)[PARTS], int line, int j) {
        const T* source = block.x + offset(line, j, block.x_pitch);
#pragma unroll
        for (int k = 0; k < PARTS; ++k)
            v[k] = exists(j, k) ? read_once(source + offset(0, k * STRIDE, block.x_pitch)) : T{};
    };
    auto store = [&](T (&v)[PARTS], int line, int j) {
        T* target = block.out + offset(line, j, block.out_pitch);
#pragma unroll
        for (int k = 0; k < PARTS; ++k)
            if (exists(j, k)) target[offset(0, k * STRIDE, block.out_pitch)] = v[k];
    };
    for_each_butterfly<0>(block, [&](int line, int j) {
        T v[PARTS];
        load(v, line, j);
        if constexpr (STRIDE == 1) {
            filter(block, v, 0), store(v, line, j);
        } else {
            dft<false>(v), twiddle<0, false>(block, v, j);
#pragma unroll
            for (int k = 0; k < PARTS; ++k) *block.cell(line, k, j) = v[k];
        }
    });
    if constexpr (STRIDE > 1) {
        there_and_back<(STRIDE > 1)>(block);
        __syncthreads();
        for_each_butterfly<0>(block, [&](int line, int j) {
            T v[PARTS];
#pragma unroll
            for (int k = 0; k < PARTS; ++k) v[k] = *block.cell(line, k, j);
            twiddle<0, true>(block, v, j), dft<true>(v), store(v, line, j);
        });
    }
}

// Needs LINES·PARTS·PITCH values of shared memory, unless there is only one radix.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    filter_lines(const T* x, const T* __restrict__ h, const T* __restrict__ twiddles, T* out, int64 count,
                 int64 x_pitch, int64 out_pitch) {
    extern __shared__ T shared[];
    const unsigned tiles = (count + LINES - 1) / LINES, batch = COLUMNS ? blockIdx.x / tiles : 0;
    const int64 first = int64(blockIdx.x - batch * tiles) * LINES;
    x += offset(first, int64(batch) * POINTS, x_pitch), out += offset(first, int64(batch) * POINTS, out_pitch);
    filter_block<span(1)>({x, h, twiddles, out, shared, x_pitch, out_pitch, int(min(int64(LINES), count - first))});
}
