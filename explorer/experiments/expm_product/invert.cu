// Inverts `count` matrices of side n ≤ SIDE by Gauss–Jordan elimination. They are near I, so it does not pivot.
// Both arrays have contiguous rows, and the same strides between rows and between matrices.
// SIDE lanes, a power of two up to 32, share a matrix; each keeps one column in registers.
// compile: T=double SIDE=32
// compile: T=complex128 SIDE=32
// compile: T=float SIDE=4
#include "scalar.cuh"

template <class R> R from_lane(R a, int lane) { return __shfl_sync(~0u, a, lane, SIDE); }
template <class R> Complex<R> from_lane(Complex<R> a, int lane) { return {from_lane(a.re, lane), from_lane(a.im, lane)}; }

template <class R> R reciprocal(R a) { return 1 / a; }
template <class R> Complex<R> reciprocal(Complex<R> a) { return 1 / (a.re * a.re + a.im * a.im) * conjugate(a); }

extern "C" __global__ void __launch_bounds__(128)
invert(const T* in, T* out, int n, int64 count, int64 row_stride, int64 matrix_stride) {
    const int col = threadIdx.x % SIDE;
    const int64 matrix = thread_number() / SIDE, start = matrix * matrix_stride + col;
    const bool inside = matrix < count && col < n;
    T column[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) column[i] = inside && i < n ? in[start + i * row_stride] : i == col ? T{1} : T{};

    // Each pass moves the rows up by one, so that the pivot row is always the first and no index is a variable.
    for (int k = 0; k < SIDE; ++k) {
        const T pivot_row = (col == k ? T{1} : column[0]) * reciprocal(from_lane(column[0], k));
#pragma unroll
        for (int i = 1; i < SIDE; ++i)
            column[i - 1] = multiply_add(from_lane(column[i], k), T{} - pivot_row, col == k ? T{} : column[i]);
        column[SIDE - 1] = pivot_row;
    }
#pragma unroll
    for (int i = 0; i < SIDE; ++i)
        if (inside && i < n) out[start + i * row_stride] = column[i];
}
