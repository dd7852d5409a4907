// The scalar types of every kernel, named after NumPy's, with no need for the CUDA toolkit's headers.
// A stored value of type T is widened to Wide<T> for arithmetic, and narrowed once, when it is written.
#pragma once

using int64 = long long;

struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };

template <class R> struct alignas(2 * sizeof(R)) Complex { R re, im; };
using complex64 = Complex<float>;
using complex128 = Complex<double>;

template <class R> Complex<R> operator+(Complex<R> a, Complex<R> b) { return {a.re + b.re, a.im + b.im}; }
template <class R> Complex<R> operator-(Complex<R> a, Complex<R> b) { return {a.re - b.re, a.im - b.im}; }
template <class R> Complex<R> operator*(R a, Complex<R> b) { return {a * b.re, a * b.im}; }
template <class R> Complex<R> operator*(Complex<R> a, Complex<R> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class R> R conjugate(R a) { return a; }
template <class R> Complex<R> conjugate(Complex<R> a) { return {a.re, -a.im}; }
template <bool YES, class S> S conjugate_if(S a) { return YES ? conjugate(a) : a; }

// sum + a·b
template <class R> R multiply_add(R a, R b, R sum) { return fma(a, b, sum); }
template <class R> Complex<R> multiply_add(Complex<R> a, Complex<R> b, Complex<R> sum) {
    return {fma(a.re, b.re, fma(-a.im, b.im, sum.re)), fma(a.re, b.im, fma(a.im, b.re, sum.im))};
}

template <class S> S widen(S a) { return a; }
inline float widen(bfloat16 a) { return __uint_as_float(unsigned(a.bits) << 16); }
inline float widen(float16 a) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a.bits));
    return wide;
}
template <class S> using Wide = decltype(widen(S{}));

template <class S> S narrow(Wide<S> a) { return a; }
template <> inline float16 narrow<float16>(float a) {
    float16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(a));
    return half;
}
template <> inline bfloat16 narrow<bfloat16>(float a) {
    bfloat16 half;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(a));
#else
    const unsigned bits = __float_as_uint(a);
    half.bits = a != a ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to nearest, ties to even
#endif
    return half;
}

// The value held by the lane whose number is this lane's XOR `mask`. All 32 lanes must call it.
template <class R> R exchange(R a, int mask) { return __shfl_xor_sync(~0u, a, mask); }
template <class R> Complex<R> exchange(Complex<R> a, int mask) {
    return {exchange(a.re, mask), exchange(a.im, mask)};
}

// COUNT neighbouring values that move in one load or store, of at most 16 bytes.
template <class S, int COUNT> struct alignas(sizeof(S) * COUNT) Pack { S at[COUNT]; };

// Loads a Pack from memory that the kernel never writes.
template <int COUNT, class S> Pack<S, COUNT> read_only(const S* from) {
    const auto load = [from](auto word) {
        word = __ldg(reinterpret_cast<const decltype(word)*>(from));
        Pack<S, COUNT> pack;
        memcpy(&pack, &word, sizeof pack);
        return pack;
    };
    if constexpr (sizeof(S) * COUNT == 16) return load(uint4{});
    else if constexpr (sizeof(S) * COUNT == 8) return load(uint2{});
    else if constexpr (sizeof(S) * COUNT == 4) return load(0u);
    else return load((unsigned short)0);
}

inline int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }
