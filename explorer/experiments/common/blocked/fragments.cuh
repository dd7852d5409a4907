// Three ways to multiply values from shared memory, with one interface. Each step takes STEP values of k.
// `load` reads a thread's part of one row: at offset k[0], and for 16-bit values also at k[1], which is 4 values on.
// `within(0)` and `within(4)` say whether those exist.
// `accumulate` adds the products of every row in x with every row in y.
#pragma once
#include "shared_tiles.cuh"

template <int ROWS, int COLS, class Function> void each(Function function) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
#pragma unroll
        for (int j = 0; j < COLS; ++j) function(i, j);
}

// One thread's fused multiply-adds.
template <class S> struct Scalars {
    using Sum = Wide<S>;
    using Value = Sum;
    static constexpr int STEP = 1;

    template <bool CONJUGATE, class Within> static Value load(int row, const int (&k)[2], Within within) {
        return conjugate_if<CONJUGATE>(widen(within(0) ? shared<S>(row + k[0]) : S{}));
    }
    template <int M, int N> static void accumulate(Sum (&sums)[M][N], const Value (&x)[M], const Value (&y)[N]) {
        each<M, N>([&](int i, int j) { sums[i][j] = multiply_add(x[i], y[j], sums[i][j]); });
    }
    static Wide<S> rounded(Sum sum) { return sum; }
};

// A warp's 16×8×8 products of 16-bit values. Any order of k will do, and this one has the fewest bank conflicts.
template <class S> struct Halves {
    using Sum = float;
    using Value = unsigned;
    static constexpr int STEP = 8;

    template <bool, class Within> static Value load(int row, const int (&k)[2], Within within) {
        const unsigned low = within(0) ? shared<unsigned short>(row + k[0]) : 0;
        return __byte_perm(low, within(4) ? shared<unsigned short>(row + k[1]) : 0, 0x5410);
    }
    static void mma(float16, float* upper, float* lower, const Value* x, Value y) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) : "r"(x[0]), "r"(x[1]), "r"(y));
    }
    static void mma(bfloat16, float* upper, float* lower, const Value* x, Value y) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) : "r"(x[0]), "r"(x[1]), "r"(y));
    }
    template <int M, int N> static void accumulate(Sum (&sums)[M][2 * N], const Value (&x)[M], const Value (&y)[N]) {
        each<M / 2, N>([&](int i, int j) { mma(S{}, sums[2 * i] + 2 * j, sums[2 * i + 1] + 2 * j, x + 2 * i, y[j]); });
    }
    static float rounded(Sum sum) { return sum; }
};

template <class R> double to_double(R a) { return a; }
template <class R> complex128 to_double(Complex<R> a) { return {a.re, a.im}; }

// A warp's 16×8×4 products in float64. Where the GPU has these, they are as fast as float32's multiply-adds, and
// need a quarter of the reads from shared memory. So single precision is widened to use them too.
template <class S> struct Doubles {
    using Sum = decltype(to_double(S{}));
    using Value = Sum;
    static constexpr int STEP = 4;

    template <bool CONJUGATE, class Within> static Value load(int row, const int (&k)[2], Within within) {
        return to_double(conjugate_if<CONJUGATE>(within(0) ? shared<S>(row + k[0]) : S{}));
    }
    static void mma(double& s0, double& s1, double& s2, double& s3, double upper, double lower, double y) {
#if __CUDA_ARCH__ >= 900
        asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+d"(s0), "+d"(s1), "+d"(s2), "+d"(s3) : "d"(upper), "d"(lower), "d"(y));
#elif __CUDA_ARCH__ >= 800
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%4}, {%6}, {%0,%1};"
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2,%3}, {%5}, {%6}, {%2,%3};"
            : "+&d"(s0), "+&d"(s1), "+&d"(s2), "+&d"(s3) : "d"(upper), "d"(lower), "d"(y));
#else
        __trap();
#endif
    }
    // A complex 8×8×4 product. The upper 8 rows of a real one give its real parts, and the lower 8 its imaginary parts.
    static void mma(complex128& s0, complex128& s1, complex128 x, complex128 y) {
        // An integer operation negates, because a float64 one would hold up the tensor cores.
        const double minus_im = __hiloint2double(__double2hiint(x.im) ^ 0x80000000, __double2loint(x.im));
#if __CUDA_ARCH__ >= 900
        asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%4}, {%7,%8}, {%0,%1,%2,%3};"
            : "+d"(s0.re), "+d"(s1.re), "+d"(s0.im), "+d"(s1.im)
            : "d"(x.re), "d"(x.im), "d"(minus_im), "d"(y.re), "d"(y.im));
#else
        mma(s0.re, s1.re, s0.im, s1.im, x.re, x.im, y.re);
        mma(s0.re, s1.re, s0.im, s1.im, minus_im, x.re, y.im);
#endif
    }
    template <int M, int N> static void accumulate(Sum (&sums)[M][2 * N], const Value (&x)[M], const Value (&y)[N]) {
        if constexpr (sizeof(Sum) == sizeof(double)) {
            each<M / 2, N>([&](int i, int j) {
                Sum *upper = sums[2 * i] + 2 * j, *lower = sums[2 * i + 1] + 2 * j;
                mma(upper[0], upper[1], lower[0], lower[1], x[2 * i], x[2 * i + 1], y[j]);
            });
        } else {
            each<M, N>([&](int i, int j) { mma(sums[i][2 * j], sums[i][2 * j + 1], x[i], y[j]); });
        }
    }
    static S rounded(Sum sum) {
        if constexpr (sizeof(Sum) == sizeof(double)) return sum;
        else return {decltype(S::re)(sum.re), decltype(S::re)(sum.im)};
    }
};

template <class S, bool TENSOR_CORES, bool HALF = sizeof(S) == 2> struct Arithmetic : Scalars<S> {};
template <class S> struct Arithmetic<S, true, true> : Halves<S> {};
template <class S> struct Arithmetic<S, true, false> : Doubles<S> {};
