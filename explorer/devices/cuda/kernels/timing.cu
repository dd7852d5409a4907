// The timer's helpers. `hold` and `watch` run as one thread; `evict` as any grid.
// compile:

inline unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Stalls the stream until the host sets flags[0]. After `timeout` nanoseconds, it sets flags[1] and returns.
extern "C" __global__ void hold(volatile int* flags, unsigned long long timeout) {
    const auto start = nanoseconds();
    while (!flags[0]) {
        if (nanoseconds() - start > timeout) {
            flags[1] = 1;
            return;
        }
    }
}

// Fills the L2 cache by reading, which leaves no dirty line for the timed work to write back.
extern "C" __global__ void evict(const uint4* buffer, long long count, unsigned* sink) {
    unsigned mix = 0;
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        const uint4 v = buffer[i];
        mix ^= v.x ^ v.y ^ v.z ^ v.w;
    }
    if (mix == 0x9e3779b9) *sink = mix;  // keeps the loads from being optimised away
}

// Spins for `span`, and reports the share of it that the GPU spent on another process.
extern "C" __global__ void watch(unsigned long long span, float* share) {
    const auto start = nanoseconds();
    unsigned long long last = start, lost = 0;
    while (last - start < span) {
        const auto now = nanoseconds();
        if (now - last > 100000) lost += now - last;
        last = now;
    }
    *share = float(lost) / float(last - start);
}
