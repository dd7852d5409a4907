// spectrum[b, i, j] *= hy[i]·hx[j]·factor, in place, for a dense spectrum of `count` values.
// hx is used only with ALONG_X, and hy with ALONG_Y. Each thread takes EACH values, a block's width apart.
//
// compile: T=complex64 EACH=4 ALONG_X=1 ALONG_Y=1
// compile: T=complex128 EACH=2 ALONG_X=0 ALONG_Y=1
#include "scalar.cuh"

extern "C" __global__ void multiply(T* spectrum, const T* __restrict__ hx, const T* __restrict__ hy, int64 count,
                                 int64 rows, int64 cols, double factor) {
    const int64 first = int64(blockIdx.x) * blockDim.x * EACH + threadIdx.x;
    T values[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k)
        if (first + k * blockDim.x < count) values[k] = spectrum[first + k * blockDim.x];
    int64 row = first / cols, col = first - row * cols;
#pragma unroll
    for (int k = 0; k < EACH; ++k, col += blockDim.x) {
        if (first + k * blockDim.x >= count) return;
        if (col >= cols) row += col / cols, col %= cols;
        if (ALONG_Y && row >= rows) row %= rows;
        T value = decltype(T::re)(factor) * values[k];
        if (ALONG_X) value = value * hx[col];
        spectrum[first + k * blockDim.x] = ALONG_Y ? value * hy[row] : value;
    }
}
