// out = α·A·Bᵀ + β·C for a batch of m×k matrices A and n×k matrices B. Sizes, strides and tiling are arguments.
//
// A block takes one tile of the result for several entries of the batch, and one share of k (blockIdx.y). It copies
// its operands to shared memory a chunk of k at a time, with several chunks in flight. Every copy, in or out, moves
// aligned 16-byte words, however odd a row's length is: a row keeps its misalignment in shared memory, and the
// arithmetic reads single elements there. So a word may include bytes beside a row, which are never used.
//
// A team computes TM × TN fragments of one entry, for one slice of each chunk. With MMA, a team is a warp and a
// fragment is 8×8, on tensor cores: 16-bit values are summed in float32, and all others in float64. Real fragments
// go in pairs, so their TM is even. Without MMA, a team is a thread and a fragment is one element.
// A team takes several such items in turn if k is a single chunk.
// With SPLIT, `out` receives each share's unscaled sums, and `add_shares` finishes the product.
// compile: T=float16 MMA=1 TM=4 TN=2 THREADS=768 CONJ_A=0 CONJ_B=0 ADD=0 SPLIT=0
// compile: T=float MMA=0 TM=4 TN=2 THREADS=1024 CONJ_A=0 CONJ_B=0 ADD=1 SPLIT=0
// compile: T=complex64 MMA=1 TM=1 TN=1 THREADS=768 CONJ_A=1 CONJ_B=0 ADD=0 SPLIT=1
#include "fragments.cuh"
#include "shared_tiles.cuh"

using W = Wide<T>;
using Unit = Arithmetic<T, MMA>;
using Sum = Unit::Sum;
constexpr int TEAM = MMA ? 32 : 1, STEP = Unit::STEP, OUTSIDE = -(1 << 30);
// A thread reads ROWS rows of A and TN rows of B, and holds ROWS × COLS sums.
constexpr int ROWS = TM, COLS = MMA ? 2 * TN : TN;
constexpr int UNROLL = MMA || TM * TN > 16 ? 2 : 4;

struct Job {
    int64 batch, m, n, k;
    Strides c;
    Layout a, b, out;
    int64 a_end, a_near, b_end, b_near;                 // offsets: of its end, and of the first tile that may reach it
    Int entries, rows, cols, tiles_down, tiles_across;  // a block's tile, and the tiles in one entry
    unsigned long long per_down, per_across;            // ⌈2⁶³ / tiles⌉
    Int share, chunk, stages, stage_bytes;              // values of k for a block and for one stage
    Int slice_bits, passes, overlaid;                   // `overlaid`: the result replaces the operands in shared memory
    Int triangular;            // the result is symmetric, so the items below its diagonal are left out
    Int a_step[2], b_step[2];  // bytes for one step of k; given twice, or the compiler merges offsets at a loss
    Divisor across, down;                               // the items in one entry's tile
    Divisor fold;  // for an A that all entries share: n, and their columns form one wide tile. Otherwise zero.
};

// Adds up the sums of the teams that took the slices of one item. The first of those teams gets the total.
void add_slices(Sum (&sums)[ROWS][COLS], int slices) {
    if (!MMA) {
#pragma unroll 1
        for (int distance = 1; distance < min(slices, 32); distance *= 2)
            each<ROWS, COLS>([&](int i, int j) { sums[i][j] = sums[i][j] + exchange(sums[i][j], distance); });
    }
    const int warps = slices * TEAM / 32;
    if (warps <= 1) return;
    constexpr int WARP_SUMS = 32 * ROWS * COLS;
    Sum* own = &shared<Sum>(shared_start()) + threadIdx.x / 32 * WARP_SUMS + threadIdx.x % 32;
    __syncthreads();
    each<ROWS, COLS>([&](int i, int j) { own[32 * (i * COLS + j)] = sums[i][j]; });
    __syncthreads();
    if (threadIdx.x / 32 & (warps - 1)) return;
#pragma unroll 1
    for (int other = 1; other < warps; ++other)
        each<ROWS, COLS>([&](int i, int j) { sums[i][j] = sums[i][j] + own[other * WARP_SUMS + 32 * (i * COLS + j)]; });
}

extern "C" __global__ void __launch_bounds__(THREADS) blocked(
    const char* a, const char* b, const char* c, char* out, const Job job, W alpha, W beta
) {
    const unsigned band = __umul64hi(2 * blockIdx.x, job.per_across), group = __umul64hi(2 * band, job.per_down);
    const int64 entry0 = int64(group) * job.entries, k0 = int64(blockIdx.y) * job.share;
    const int64 row0 = int64(band - group * job.tiles_down) * job.rows;
    const int64 col0 = int64(blockIdx.x - band * job.tiles_across) * job.cols;
    const int entries = at_most(job.batch - entry0, job.entries), depth = at_most(job.k - k0, job.share);
    const int rows = at_most(job.m - row0, job.rows), cols = at_most(job.n - col0, job.cols);
    const int64 first_a = job.a.global.at(entry0, row0, k0), first_b = job.b.global.at(entry0, col0, k0);
    const bool a_near = first_a >= job.a_near, b_near = first_b >= job.b_near;
    const char *a_end = a + job.a_end, *b_end = b + job.b_end;
    a += first_a, b += first_b;
    c += job.c.at(entry0, row0, col0);
    const int64 first_out = job.out.global.at(entry0, row0, col0);
    out += SPLIT ? (first_out / sizeof(T) + blockIdx.y * job.batch * job.m * job.n) * sizeof(W) : first_out;
    const int a_at = job.a.start(a), b_at = job.b.start(b), out_at = job.out.start(out);

    int fetched = 0, free_stage = 0;
    const auto next_stage = [&](int stage) { return stage + 1 == job.stages ? 0 : stage + 1; };
    const auto fetch_chunk = [&] {
        if (fetched < depth) {
            const int count = min(depth - fetched, job.chunk), stage = free_stage * job.stage_bytes;
            fetch(job.a, a + fetched * job.a.global.col, a_near, a_end, a_at + stage, entries, rows, count);
            if (job.b.offset != job.a.offset)  // else B is A
                fetch(job.b, b + fetched * job.b.global.col, b_near, b_end, b_at + stage, entries, cols, count);
        }
        commit_fetches();
        fetched += job.chunk;
        free_stage = next_stage(free_stage);
    };
#pragma unroll 1
    for (int stage = 1; stage < job.stages; ++stage) fetch_chunk();

    // The shuffle and the vote below tell the compiler that whole warps take each branch. It then keeps the offsets
    // along k in uniform registers, and a read of shared memory needs no arithmetic.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const bool folded = MMA && job.fold.value;
    const int lane = threadIdx.x % 32, slices = 1 << job.slice_bits, width = folded ? entries * cols : cols;
    const int row_step = MMA ? 8 : job.down.value, col_step = MMA ? 8 : job.across.value;
#pragma unroll 1
    for (int pass = 0; pass < job.passes; ++pass) {
        const int team = MMA ? pass * (blockDim.x / 32) + warp : pass * blockDim.x + threadIdx.x, slice = team & (slices - 1);
        int item = team >> job.slice_bits;
        if (MMA && SPLIT && job.triangular)
            for (int row = 1; item >= row * job.across.value && row < job.down.value; ++row) item += row * TM / TN;
        const auto [line, right] = job.across.divide(item);
        const auto [its_entry, lower] = job.down.divide(line);
        // Without MMA, a thread's rows and columns are spread out, so that neighbouring threads read different banks.
        const int top = MMA ? lower * 8 * TM : lower, left = MMA ? right * 8 * TN : right;
        const bool active = its_entry < (folded ? 1 : entries) && top < rows && left < width;
        const bool busy = __any_sync(~0u, active);
        const int entry = active ? its_entry : 0;
        const int first_row = top + (MMA ? lane / 4 : 0), first_k = slice * STEP + (MMA ? lane % 4 : 0);
        const auto locate = [&](int col) { return MMA ? job.fold.divide(col) : Division{0, col}; };

        // A row past the edge rereads the last one, and its sums are never stored.
        int a_rows[ROWS], b_rows[TN];
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
            a_rows[i] = a_at + job.a.pitch.at(entry, min(first_row + i * row_step, rows - 1), first_k);
#pragma unroll
        for (int j = 0; j < TN; ++j) {
            const auto [further, col] = locate(min(left + (MMA ? lane / 4 : 0) + j * col_step, width - 1));
            b_rows[j] = b_at + job.b.pitch.at(entry + further, col, first_k);
        }

        Sum sums[ROWS][COLS] = {};
        const auto multiply = [&](auto& a_k, auto& b_k, auto within) {
            Unit::Value x[ROWS], y[TN];
#pragma unroll
            for (int i = 0; i < ROWS; ++i) x[i] = Unit::load<CONJ_A>(a_rows[i], a_k, within);
#pragma unroll
            for (int j = 0; j < TN; ++j) y[j] = Unit::load<CONJ_B>(b_rows[j], b_k, within);
            Unit::accumulate(sums, x, y);
#pragma unroll
            for (int half = 0; half < 2; ++half) a_k[half] += job.a_step[half], b_k[half] += job.b_step[half];
        };
#pragma unroll 1
        for (int done = 0, stage = 0; done < depth; done += job.chunk, stage = next_stage(stage)) {
            if (pass == 0) {
                await_fetches(job.stages - 2);
                fetch_chunk();
            }
            if (!busy) continue;
            const int count = min(depth - done, job.chunk), stride = slices * STEP;
            const int base = stage * job.stage_bytes;
            int a_k[] = {base, base + 4 * job.a.pitch.col}, b_k[] = {base, base + 4 * job.b.pitch.col}, remaining = count;
#pragma unroll 1
            for (; remaining >= UNROLL * stride; remaining -= UNROLL * stride)
#pragma unroll
                for (int u = 0; u < UNROLL; ++u) multiply(a_k, b_k, [](int) { return true; });
#pragma unroll 1
            for (; remaining > 0; remaining -= stride) multiply(a_k, b_k, [&](int k) { return first_k + k < remaining; });
        }
        if (slices > 1) add_slices(sums, slices);
        if (job.overlaid) __syncthreads();
        if (!active || slice) continue;

        // The offsets of this thread's rows in the result, or a very negative number for a row past the edge.
        int out_rows[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
            const int row = first_row + i * row_step;
            out_rows[i] = row < rows ? out_at + job.out.pitch.at(entry, row, 0) : OUTSIDE;
        }
#pragma unroll
        for (int j = 0; j < COLS; ++j) {
            const int wide_col = left + (MMA ? j / 2 * 8 + lane % 4 * 2 + j % 2 : j * col_step);
            const auto [further, col] = locate(wide_col);
            const int out_col = wide_col < width ? job.out.pitch.at(further, 0, col) : OUTSIDE;
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                const int row = first_row + i * row_step, address = out_rows[i] + out_col;
                W value = Unit::rounded(sums[i][j]);
                if (SPLIT) {
                    const int64 place = job.out.global.at(entry + further, row, col) * (sizeof(W) / sizeof(T));
                    if (address >= 0) *reinterpret_cast<W*>(out + place) = value;
                    continue;
                }
                value = alpha * value;
                if (ADD && address >= 0)
                    value = value + beta * widen(*reinterpret_cast<const T*>(c + job.c.at(entry + further, row, col)));
                if (address >= 0) shared<T>(address) = narrow<T>(value);
            }
        }
    }
    if (SPLIT) return;
    __syncthreads();
    write_back<T>(job.out, out, out_at, entries, rows, cols);
}
