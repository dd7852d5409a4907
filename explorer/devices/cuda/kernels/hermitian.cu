// Prepares the input of a complex-to-real FFT, in a copy that cuFFT may overwrite. x is a packed half spectrum of
// batch × rows × cols × given. It is cut or padded to `width`, scaled, and made Hermitian in the zero-frequency and
// Nyquist planes. NumPy ignores the non-Hermitian part of those planes, but cuFFT does so only at some lengths.
// A thread writes four entries. In those planes it averages each with the conjugate of its mirror image.
// compile: T=complex64
#include "scalar.cuh"

using Real = decltype(T::re);
struct Sizes { int64 size, rows, cols, given, width, nyquist; };  // nyquist is 0 where the length is odd

extern "C" __global__ void real_spectrum(const T* __restrict__ x, T* __restrict__ out, Sizes n, Real factor) {
    const int64 first = blockIdx.x * 1024ll + threadIdx.x;
    T values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int64 at = min(first + 256 * i, n.size - 1), line = at / n.width, k = at - line * n.width;
        values[i] = k < n.given ? x[line * n.given + k] : T{};
        if ((k == 0 || k == n.nyquist) && k < n.given) {
            const int64 col = line % n.cols, row = line / n.cols % n.rows, batch = line / n.cols / n.rows;
            const int64 image = (batch * n.rows + (n.rows - row) % n.rows) * n.cols + (n.cols - col) % n.cols;
            values[i] = image == line ? T{values[i].re, 0}
                                      : Real(0.5) * values[i] + Real(0.5) * conjugate(x[image * n.given + k]);
        }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (first + 256 * i < n.size) out[first + 256 * i] = factor * values[i];
}
