// Copies stacks of matrices with any strides into packed stacks of another size: cut, or padded with zeros.
// One launch does up to two such copies; blockIdx.y says which, not counting one of size 0. A thread gathers 16
// bytes of the target one element at a time, and writes them at once. So the writes are aligned however odd a
// row's length is, and the cache coalesces the reads.
// compile: T=float16
// compile: T=complex128
#include "scalar.cuh"

constexpr int V = 16 / sizeof(T);

struct Copy { int64 rows, cols, batch_stride, row_stride, col_stride, target_rows, target_cols, size; };
struct Copies { Copy first, second; };

extern "C" __global__ void pad(const T* source0, T* target0, const T* source1, T* target1, Copies copies) {
    const bool second = blockIdx.y || copies.first.size == 0;
    const T* source = second ? source1 : source0;
    T* target = second ? target1 : target0;
    const Copy c = second ? copies.second : copies.first;
    const int64 first = thread_number() * V;
    if (first >= c.size) return;
    const int64 line = first / c.target_cols;
    int64 col = first - line * c.target_cols, entry = line / c.target_rows, row = line - entry * c.target_rows;
    const auto place = [&] { return source + entry * c.batch_stride + row * c.row_stride + col * c.col_stride; };
    Pack<T, V> pack = {};
    if (row < c.rows && col + V <= min(c.cols, c.target_cols)) {
#pragma unroll
        for (int i = 0; i < V; ++i) pack.at[i] = place()[i * c.col_stride];
    } else {
#pragma unroll
        for (int i = 0; i < V; ++i) {
            if (first + i < c.size && row < c.rows && col < c.cols) pack.at[i] = *place();
            if (++col == c.target_cols) col = 0, ++row;
            if (row == c.target_rows) row = 0, ++entry;
        }
    }
    if (first + V <= c.size) {
        *reinterpret_cast<Pack<T, V>*>(target + first) = pack;
    } else {
#pragma unroll
        for (int i = 0; i < V; ++i)
            if (first + i < c.size) target[first + i] = pack.at[i];
    }
}
