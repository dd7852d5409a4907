// The ordered products of runs of RUN consecutive matrices, in a contiguous stack of `count` small N×N matrices.
// A thread keeps one row of one run's product in registers. The N threads of a run read the same addresses, so each
// matrix is read from global memory only once.
// compile: T=double N=12 RUN=8
// compile: T=complex64 N=5 RUN=8
#include "scalar.cuh"

struct Matrix { T at[N][N]; };
constexpr int WIDTH = sizeof(Matrix) % 16 ? 1 : 16 / sizeof(T);

#define EACH(i) _Pragma("unroll") for (int i = 0; i < N; ++i)

extern "C" __global__ void __launch_bounds__(128) runs(const Matrix* __restrict__ in, Matrix* out, int64 count) {
    const int64 run = thread_number() / N, first = run * RUN, end = min(first + RUN, count);
    const int row_index = thread_number() % N;
    if (first >= count) return;
    T row[N];
    EACH(j) row[j] = in[first].at[row_index][j];
#pragma unroll 1
    for (int64 i = first + 1; i < end; ++i) {
        T next[N] = {};
#pragma unroll
        for (int start = 0; start < N * N; start += WIDTH) {
            const auto loaded = reinterpret_cast<const Pack<T, WIDTH>*>(in + i)[start / WIDTH];
#pragma unroll
            for (int e = start; e < start + WIDTH; ++e)
                next[e % N] = multiply_add(row[e / N], loaded.at[e - start], next[e % N]);
        }
        EACH(j) row[j] = next[j];
    }
    EACH(j) out[run].at[row_index][j] = row[j];
}
