// The transform of lines whose length is the product of RADICES, in one pass over memory. It is compiled for each length.
//
// A block takes a few lines through block_fft.cuh's passes. Each thread of the first pass loads a butterfly's points
// from global memory, and each thread of the last pass stores its terms there. Two cases go through shared memory
// first or last: with a single radix, a thread has a whole line, and its accesses along that line would not coalesce;
// and each term of a FOLDED spectrum needs two threads' results.
//
// FROM and TO are forms of lines.cuh, and LOADS and STORES are values of Access. PADDED says that memory lacks some of
// a line's points, and CUT that it has no room for some of the terms. The factors of either side are used only if
// FROM_FACTORS or TO_FACTORS is set.
//
// compile: T=complex64 RADICES=25,23,9 FROM=COMPLEX TO=COMPLEX LOADS=DENSE STORES=DENSE PADDED=0 CUT=0 FROM_FACTORS=0 TO_FACTORS=0 THREADS=768
// compile: T=complex128 RADICES=19 FROM=PAIRS TO=FOLDED LOADS=STRIDED STORES=ACROSS PADDED=1 CUT=0 FROM_FACTORS=0 TO_FACTORS=1 THREADS=384
// compile: T=complex64 RADICES=6,8 FROM=FOLDED TO=PAIRS LOADS=ACROSS STORES=DENSE PADDED=1 CUT=0 FROM_FACTORS=1 TO_FACTORS=0 THREADS=1024
// compile: T=complex128 RADICES=7 FROM=HERMITIAN TO=REAL LOADS=DENSE STORES=DENSE PADDED=1 CUT=1 FROM_FACTORS=1 TO_FACTORS=1 THREADS=768
#include "block_fft.cuh"
#include "lines.cuh"

enum Access {
    DENSE,    // a line's points are next to each other
    STRIDED,  // there are gaps between them
    ACROSS,   // neighbouring lines are closer than neighbouring points, so neighbouring threads take those lines
};

using Fft = BlockFft<T, RADICES>;
constexpr int N = Fft::N, LAST_STRIDE = N / Fft::LAST;
constexpr bool COPIES_IN = Fft::STRIDE == 1 && LOADS != ACROSS;
constexpr bool COPIES_OUT = (Fft::STRIDE == 1 && STORES != ACROSS) || TO == FOLDED;

struct Transform {
    Lines lines;
    const T* twiddles;
    alignas(8) unsigned line_step, log2_lines;
    double scale, sign;  // a sign of −1 conjugates the points and the terms, which makes the transform the inverse
};

// A point is given as a thread's `first` plus a constant `offset`, which then costs no instruction in a dense line.
template <class S, Access ACCESS> S* address(const Line& line, int first, int offset) {
    if constexpr (ACCESS != DENSE) return line.at<S>(first + offset);
    S* start = reinterpret_cast<S*>(line.start) + first;
    __builtin_assume(__isGlobal(start));
    return start + offset;
}

template <class S> S read(const Line& line, int first, int offset) {
    return PADDED && offset >= int(line.points) - first ? S{} : *address<S, LOADS>(line, first, offset);
}

template <class S> void write(const Line& line, int first, int offset, S value) {
    if (!CUT || offset < int(line.points) - first) *address<S, STORES>(line, first, offset) = value;
}

// Turns terms k and n/2 − k of the transform of a real signal's pairs into twice term k of the signal's own transform,
// with the factor −i·exp(−2πik/n). The conjugate factor goes the other way.
inline T fold(T term, T mirror, T factor) {
    return multiply_add(term - conjugate(mirror), factor, term + conjugate(mirror));
}

// Real numbers are only ever transformed forwards.
__forceinline__ T input(const Transform& job, const Line& line, int first, int offset) {
    if (FROM == PAIRS) return {read<Real>(line, 2 * first, 2 * offset), read<Real>(line, 2 * first, 2 * offset + 1)};
    const T factor = FROM_FACTORS ? line.factor(first + offset) : T{};
    if (FROM == REAL) {
        const Real value = read<Real>(line, first, offset);
        return FROM_FACTORS ? value * factor : T{value, 0};
    }
    T z = read<T>(line, first, offset);
    if (FROM == HERMITIAN && job.lines.is_real(line.row, first + offset)) z = {z.re / 2, 0};
    if constexpr (FROM == FOLDED) {
        T mirror = read<T>(line, N - first, -offset);
        if (offset == 0 && first == 0) z.im = mirror.im = 0;
        z = fold(z, mirror, factor);
    } else if constexpr (FROM_FACTORS) {
        z = z * factor;
    }
    return {z.re, Real(job.sign) * z.im};
}

__forceinline__ void output(const Transform& job, const Line& line, int first, int offset, T z) {
    z = {Real(job.scale) * z.re, Real(job.scale) * Real(job.sign) * z.im};
    if constexpr (TO_FACTORS && TO != FOLDED) z = z * line.factor(first + offset);
    if constexpr (TO == REAL) write(line, first, offset, z.re);
    else if constexpr (TO != PAIRS || STORES == DENSE) write(line, first, offset, z);
    else write(line, 2 * first, 2 * offset, z.re), write(line, 2 * first, 2 * offset + 1, z.im);
}

// Each thread has several loads in flight.
__forceinline__ void copy_in(const Transform& job, const Tile<T>& tile, char* x, unsigned first_line) {
    constexpr int IN_FLIGHT = N < 8 ? N : 8;
    const unsigned count = tile.lines * N;
#pragma unroll 1
    for (unsigned start = threadIdx.x; start < count; start += IN_FLIGHT * tile.threads) {
        T v[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const unsigned i = min(start + k * tile.threads, count - 1);
            v[k] = input(job, job.lines.find(job.lines.from, x, first_line + i / N), i % N, 0);
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k)
            if (const unsigned i = start + k * tile.threads; i < count) *Fft::cell(tile, i / N, i % N, 0) = v[k];
    }
}

__forceinline__ void copy_out(const Transform& job, const Tile<T>& tile, char* out, unsigned first_line) {
    constexpr unsigned EACH = TO == FOLDED ? N / 2 + 1 : N;  // a thread folds a term and its mirror image
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < tile.capacity * EACH; i += tile.threads) {
        const unsigned number = STORES == ACROSS ? i % tile.capacity : i / EACH;
        const unsigned f = STORES == ACROSS ? i / tile.capacity : i % EACH;
        if (number >= tile.lines) continue;
        const Line line = job.lines.find(job.lines.to, out, first_line + number);
        auto term = [&](unsigned k) { return Fft::last_cells(tile, number, k % LAST_STRIDE)[k / LAST_STRIDE]; };
        if constexpr (TO == FOLDED) {
            const T low = term(f), high = term(f ? N - f : 0);
            output(job, line, f, 0, fold(low, high, line.factor(f)));
            if (2 * f != N) output(job, line, N - f, 0, fold(high, low, line.factor(N - f)));
        } else {
            output(job, line, f, 0, term(f));
        }
    }
}

// Needs per_block·line_step values of shared memory. If either side is ACROSS, per_block is a power of two.
extern "C" __global__ void __launch_bounds__(THREADS) transform_lines(char* x, char* out, const Transform job) {
    extern __shared__ T shared[];
    const Lines& lines = job.lines;
    const unsigned capacity = LOADS == ACROSS || STORES == ACROSS ? 1u << unsigned(job.log2_lines) : lines.per_block;
    const unsigned first = blockIdx.x * capacity;
    const Tile<T> tile = {shared, job.twiddles, blockDim.x, capacity, min(capacity, lines.count - first),
                          job.line_step, 1, LOADS == ACROSS, false, STORES == ACROSS && !COPIES_OUT};
    auto load = [&](T (&v)[Fft::PARTS], unsigned number, int j) {
        const Line line = lines.find(lines.from, x, first + number);
#pragma unroll
        for (int k = 0; k < Fft::PARTS; ++k)
            v[k] = COPIES_IN ? *Fft::cell(tile, number, k, j) : input(job, line, j, k * Fft::STRIDE);
    };
    auto store = [&](T (&v)[Fft::LAST], unsigned number, int j) {
        const Line line = lines.find(lines.to, out, first + number);
#pragma unroll
        for (int k = 0; k < Fft::LAST; ++k) {
            if constexpr (COPIES_OUT) Fft::last_cells(tile, number, j)[k] = v[k];
            else output(job, line, j, k * LAST_STRIDE, v[k]);
        }
    };
    if constexpr (COPIES_IN) copy_in(job, tile, x, first), __syncthreads();
    Fft::forward(tile, load, store);
    if constexpr (COPIES_OUT) __syncthreads(), copy_out(job, tile, out, first);
}
