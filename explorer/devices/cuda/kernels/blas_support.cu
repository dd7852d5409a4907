// Helpers for cuBLAS: the pointer arrays of a batched gemm, and the other triangle after syrk or herk.
// compile: T=complex128
// compile: T=float
#include "scalar.cuh"

// The three pointer arrays of a batched gemm, one after another in `table`. A thread fills one entry of each.
// The batch has two levels, with `inner` entries in the second; strides are in bytes.
extern "C" __global__ void point(int64* table, int64 count, int64 inner,
                                 int64 a, int64 a_outer, int64 a_inner,
                                 int64 b, int64 b_outer, int64 b_inner,
                                 int64 c, int64 c_outer, int64 c_inner) {
    const int64 entry = thread_number(), i = entry / inner, j = entry % inner;
    if (entry >= count) return;
    table[entry] = a + i * a_outer + j * a_inner;
    table[count + entry] = b + i * b_outer + j * b_inner;
    table[2 * count + entry] = c + i * c_outer + j * c_inner;
}

// Completes an n×n Hermitian matrix from its lower triangle, and conjugates it all if `flip`.
// A block of 32×8 threads mirrors one 32×32 tile across the diagonal.
extern "C" __global__ void mirror(T* c, int64 n, int flip) {
    __shared__ T tile[32][33];
    if (blockIdx.x > blockIdx.y) return;
    const int64 top = blockIdx.y * 32ll, left = blockIdx.x * 32ll;
    for (int y = threadIdx.y; y < 32; y += 8) {
        const int64 row = top + y, col = left + threadIdx.x;
        if (row >= n || col > row) continue;
        T value = c[row * n + col];
        if (flip) c[row * n + col] = value = conjugate(value);
        tile[y][threadIdx.x] = value;
    }
    __syncthreads();
    for (int y = threadIdx.y; y < 32; y += 8) {
        const int64 row = left + y, col = top + threadIdx.x;
        if (col < n && col > row) c[row * n + col] = conjugate(tile[threadIdx.x][y]);
    }
}
