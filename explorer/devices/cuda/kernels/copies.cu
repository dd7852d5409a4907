// Copies that CuPy does inexactly or slowly. Each is compiled only if its macro is defined.
// convert: `count` packed values from type FROM to type TO. A thread converts four, 256 apart.
// repeat_row: fills `count` words of type ROW_WORD with a row of `length` words. A thread writes four, 256 apart.
// transpose: a packed batch × rows × cols array of TILE_WORD becomes batch × cols × rows. A block of 32×8 threads
// carries one 32×32 tile through shared memory, so that both the reads and the writes are coalesced.
// compile: FROM=bfloat16 TO=double ROW_WORD=uint4 TILE_WORD=uint4
// compile: FROM=double TO=float ROW_WORD=short TILE_WORD=int
#include "scalar.cuh"

#ifdef FROM
extern "C" __global__ void convert(const FROM* __restrict__ x, TO* __restrict__ out, int64 count) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int64 at = blockIdx.x * 1024ll + 256 * i + threadIdx.x;
        if (at < count) out[at] = narrow<TO>(Wide<TO>(widen(x[at])));
    }
}
#endif

#ifdef ROW_WORD
extern "C" __global__ void repeat_row(const ROW_WORD* __restrict__ row, ROW_WORD* __restrict__ out, int64 count,
                                      int64 length) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int64 at = blockIdx.x * 1024ll + 256 * i + threadIdx.x;
        if (at < count) out[at] = row[count >> 32 ? at % length : unsigned(at) % unsigned(length)];
    }
}
#endif

#ifdef TILE_WORD
extern "C" __global__ void transpose(const TILE_WORD* __restrict__ x, TILE_WORD* __restrict__ out, int64 rows,
                                     int64 cols) {
    __shared__ TILE_WORD tile[32][33];
    const unsigned down = (rows + 31) / 32, across = (cols + 31) / 32, band = blockIdx.x / across;
    const int64 first = band / down * rows * cols, top = band % down * 32ll, left = blockIdx.x % across * 32ll;
#pragma unroll
    for (int i = 0; i < 32; i += 8) {
        const int64 row = top + threadIdx.y + i, col = left + threadIdx.x;
        if (row < rows && col < cols) tile[threadIdx.y + i][threadIdx.x] = x[first + row * cols + col];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 32; i += 8) {
        const int64 row = top + threadIdx.x, col = left + threadIdx.y + i;
        if (row < rows && col < cols) out[first + col * rows + row] = tile[threadIdx.x][threadIdx.y + i];
    }
}
#endif
