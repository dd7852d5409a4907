// c = α·a·b + β·c, by the two textbook kernels. They are for reading and comparison, and are not fast.
// a is m×k and b is k×n, with any strides; c is m×n and packed. One thread computes one element of c.
// The grid is one long row of blocks, so that no size meets CUDA's limit of 65,535 on the other two axes.
// compile: T=float TILE=16 CONJ_A=0 CONJ_B=0
// compile: T=complex128 TILE=32 CONJ_A=1 CONJ_B=0
// compile: T=float16 TILE=8 CONJ_A=0 CONJ_B=0
#include "scalar.cuh"

using W = Wide<T>;  // 16-bit values are summed in float

// A stack of matrices. Strides are in elements; a batch stride of 0 repeats one matrix.
struct Matrices {
    const T* data;
    int64 batch_stride, row_stride, col_stride;

    W at(int64 entry, int64 row, int64 col) const {
        return widen(data[entry * batch_stride + row * row_stride + col * col_stride]);
    }
};

// The element of c that belongs to this thread. In a block at the edge of c, it may be out of range.
struct Place {
    int64 entry, row, col;

    Place(int64 m, int64 n) {
        const int64 down = (m + TILE - 1) / TILE, across = (n + TILE - 1) / TILE;
        entry = blockIdx.x / (down * across);
        row = blockIdx.x / across % down * TILE + threadIdx.y;
        col = blockIdx.x % across * TILE + threadIdx.x;  // neighbours in a warp touch neighbouring addresses
    }
};

// With β = 0 the old c is not read: it may hold NaN, and 0·NaN is NaN.
void store(T& c, W sum, W alpha, W beta, int accumulate) {
    c = narrow<T>(accumulate ? alpha * sum + beta * widen(c) : alpha * sum);
}

// Every thread reads a whole row of a and a whole column of b from global memory.
extern "C" __global__ void __launch_bounds__(TILE * TILE)
naive(Matrices a, Matrices b, T* c, int64 m, int64 n, int64 k, W alpha, W beta, int accumulate) {
    const auto [entry, row, col] = Place(m, n);
    if (row >= m || col >= n) return;
    W sum = {};
    for (int64 i = 0; i < k; ++i)
        sum = multiply_add(conjugate_if<CONJ_A>(a.at(entry, row, i)), conjugate_if<CONJ_B>(b.at(entry, i, col)), sum);
    store(c[(entry * m + row) * n + col], sum, alpha, beta, accumulate);
}

// A block walks along k one TILE×TILE tile at a time. Each thread fetches one element of a's tile and one of
// b's into shared memory, where TILE threads then use each of them: TILE times fewer reads of global memory.
//
// Three things make it correct when m, n or k is not a multiple of TILE:
//   1. A fetch beyond the edge puts zero in the tile, which adds nothing to any sum.
//   2. A thread beyond the edge of c does not return early. The others need its fetches, and its barriers.
//   3. Only the final store is skipped.
extern "C" __global__ void __launch_bounds__(TILE * TILE)
tiled(Matrices a, Matrices b, T* c, int64 m, int64 n, int64 k, W alpha, W beta, int accumulate) {
    __shared__ W a_tile[TILE][TILE], b_tile[TILE][TILE];
    const auto [entry, row, col] = Place(m, n);
    const int x = threadIdx.x, y = threadIdx.y;
    W sum = {};
    for (int64 start = 0; start < k; start += TILE) {
        a_tile[y][x] = row < m && start + x < k ? conjugate_if<CONJ_A>(a.at(entry, row, start + x)) : W{};
        b_tile[y][x] = start + y < k && col < n ? conjugate_if<CONJ_B>(b.at(entry, start + y, col)) : W{};
        __syncthreads();  // the tiles are fully loaded
        for (int i = 0; i < TILE; ++i) sum = multiply_add(a_tile[y][i], b_tile[i][x], sum);
        __syncthreads();  // no thread is still reading the tiles
    }
    if (row < m && col < n) store(c[(entry * m + row) * n + col], sum, alpha, beta, accumulate);
}
