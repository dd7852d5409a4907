// Circular convolution by FFT of the lines that one block holds in shared memory: ifft(fft(line)·filter), unscaled.
//
// The transforms have N points, the product of the radices FACTORS. The forward transform is a pass for each radix, by
// decimation in frequency. In a pass a thread takes `radix` values, transforms them in registers, and puts them back
// where they were in shared memory. That leaves the spectrum in digit-reversed order, which does no harm: the inverse
// undoes the same passes backwards. The innermost pass goes forward, through the filter and back without leaving the
// registers, and the outermost takes its values from the caller and hands them back, usually in global memory.
//
// experiments/common/block_fft.py makes the table of twiddle factors, and gives the size of a line in shared memory.
#pragma once
#include "butterflies.cuh"

// A block's lines. Any field that is a compile-time constant costs nothing at run time.
template <class T> struct Tile {
    T* shared;
    const T* twiddles;
    unsigned threads, capacity;       // the block's size, and the lines that it has room for
    unsigned lines;                   // those that exist
    unsigned line_step, point_step;   // in shared memory: BlockFft::CELLS (or more) and 1, or 1 and `capacity`
    // Whether neighbouring threads take neighbouring lines, rather than neighbouring points of one line.
    bool load_across = false, work_across = false, store_across = false;
};

template <int... FACTORS> struct Passes {
    static constexpr int radix(int pass) {
        constexpr int radices[] = {FACTORS..., 0};
        return radices[pass];
    }
    // The length of the transforms that remain before a pass.
    static constexpr int span(int pass) { return radix(pass) ? radix(pass) * span(pass + 1) : 1; }
    // Each pass has a (radix − 1) × span(pass + 1) table: row k − 1 holds exp(−2πi·jk / span(pass)).
    static constexpr int table_start(int pass) { return span(0) - span(pass); }
};

template <class T, int... FACTORS> struct BlockFft {
    using P = Passes<FACTORS...>;
    // The first pass splits a line into PARTS parts of STRIDE points. Later, neighbouring threads work on neighbouring
    // parts, which an odd pitch puts in different banks. A single pass needs no shared memory.
    static constexpr int N = P::span(0), PARTS = P::radix(0), STRIDE = N / PARTS;
    static constexpr int PITCH = STRIDE | 1, CELLS = PARTS * PITCH, LAST = P::radix(sizeof...(FACTORS) - 1);

    // Every thread of the block must call this. Put a barrier between two calls that use the same shared memory.
    //   load(v, line, j)         sets v[k] to point j + k·STRIDE of the line, for each k < PARTS.
    //   filter(line, frequency)  returns the factor for that frequency, which should include the inverse's 1/N.
    //   store(v, line, j)        takes the same points of the result.
    template <class Load, class Filter, class Store>
    static __forceinline__ void convolve(const Tile<T>& tile, Load load, Filter filter, Store store) {
        for_each_butterfly<0>(tile, tile.load_across, [&](unsigned line, unsigned j) {
            T v[PARTS];
            load(v, line, j);
            if constexpr (STRIDE == 1) {
                through(filter, v, line, 0), store(v, line, j);
            } else {
                dft<false>(v), twiddle<false>(v, tile.twiddles + j, STRIDE);
#pragma unroll
                for (int k = 0; k < PARTS; ++k) *cell(tile, line, k, j) = v[k];
            }
        });
        if constexpr (STRIDE > 1) {
            there_and_back<1>(tile, filter);
            __syncthreads();
            for_each_butterfly<0>(tile, tile.store_across, [&](unsigned line, unsigned j) {
                T v[PARTS];
#pragma unroll
                for (int k = 0; k < PARTS; ++k) v[k] = *cell(tile, line, k, j);
                twiddle<true>(v, tile.twiddles + j, STRIDE), dft<true>(v), store(v, line, j);
            });
        }
    }

    // The forward transform alone. store(v, line, j) takes the terms whose frequencies are j + k·N / LAST, for k < LAST.
    template <class Load, class Store>
    static __forceinline__ void forward(const Tile<T>& tile, Load load, Store store) {
        for_each_butterfly<0>(tile, tile.load_across, [&](unsigned line, unsigned j) {
            T v[PARTS];
            load(v, line, j), dft<false>(v);
            if constexpr (STRIDE == 1) {
                store(v, line, j);
            } else {
                twiddle<false>(v, tile.twiddles + j, STRIDE);
#pragma unroll
                for (int k = 0; k < PARTS; ++k) *cell(tile, line, k, j) = v[k];
            }
        });
        if constexpr (STRIDE > 1) there<1>(tile, store);
    }

    // The LAST cells from which `forward` makes the terms for one call of `store`. That call may overwrite them.
    static __forceinline__ T* last_cells(const Tile<T>& tile, unsigned line, unsigned j) {
        if constexpr (STRIDE == 1) return cell(tile, line, 0, 0);
        else return cell(tile, line, j % PARTS, reversed<1>(j / PARTS));
    }

    static __forceinline__ T* cell(const Tile<T>& tile, unsigned line, unsigned part, unsigned point) {
        return tile.shared + (line * tile.line_step + point * tile.point_step) + part * PITCH * tile.point_step;
    }

  private:
    template <int PASS, class Store> static __forceinline__ void there(const Tile<T>& tile, Store store) {
        if constexpr (P::span(PASS + 1) > 1) {
            shared_pass<PASS, false>(tile, store), there<PASS + 1>(tile, store);
        } else {
            __syncthreads();
            for_each_butterfly<PASS>(tile, tile.store_across, [&](unsigned line, unsigned j) {
                const T* cells = last_cells(tile, line, j);
                T v[LAST];
#pragma unroll
                for (int k = 0; k < LAST; ++k) v[k] = cells[k * tile.point_step];
                dft<false>(v), store(v, line, j);
            });
        }
    }

    template <int PASS, class F>
    static __forceinline__ void for_each_butterfly(const Tile<T>& tile, bool across, F work) {
        constexpr unsigned PER_LINE = N / P::radix(PASS);
#pragma unroll 1
        for (unsigned first = 0; first < tile.capacity * PER_LINE; first += tile.threads) {
            const unsigned i = first + threadIdx.x, line = across ? i % tile.capacity : i / PER_LINE;
            const unsigned number = across ? i / tile.capacity : i % PER_LINE;
            if (line < tile.lines && number < PER_LINE) work(line, number);
        }
    }

    // v holds the terms whose frequencies are `lowest` plus multiples of N / RADIX.
    template <class Filter, int RADIX>
    static __forceinline__ void through(Filter filter, T (&v)[RADIX], unsigned line, unsigned lowest) {
        dft<false>(v);
#pragma unroll
        for (int k = 0; k < RADIX; ++k) v[k] = v[k] * filter(line, int(lowest) + k * (N / RADIX));
        dft<true>(v);
    }

    // The position of the frequency with these digits, after the passes from PASS to the last but one.
    template <int PASS> static __forceinline__ unsigned reversed(unsigned digits) {
        constexpr unsigned RADIX = P::radix(PASS), REST = P::span(PASS + 1);
        if constexpr (REST == 1) return 0;
        else return digits % RADIX * REST + reversed<PASS + 1>(digits / RADIX);
    }

    template <int PASS, bool INVERSE, class Filter>
    static __forceinline__ void shared_pass(const Tile<T>& tile, Filter filter) {
        constexpr int RADIX = P::radix(PASS), REST = P::span(PASS + 1), TABLE = P::table_start(PASS);
        __syncthreads();
        for_each_butterfly<PASS>(tile, tile.work_across, [&](unsigned line, unsigned number) {
            const unsigned rest = number / PARTS, j = rest % REST;
            T* cells = cell(tile, line, number % PARTS, REST == 1 ? reversed<1>(rest) : (rest - j) * RADIX + j);
            T v[RADIX];
#pragma unroll
            for (int k = 0; k < RADIX; ++k) v[k] = cells[k * REST * tile.point_step];
            if constexpr (REST == 1) through(filter, v, line, number);
            else if constexpr (INVERSE) twiddle<true>(v, tile.twiddles + TABLE + j, REST), dft<true>(v);
            else dft<false>(v), twiddle<false>(v, tile.twiddles + TABLE + j, REST);
#pragma unroll
            for (int k = 0; k < RADIX; ++k) cells[k * REST * tile.point_step] = v[k];
        });
    }

    template <int PASS, class Filter> static __forceinline__ void there_and_back(const Tile<T>& tile, Filter filter) {
        shared_pass<PASS, false>(tile, filter);
        if constexpr (P::span(PASS + 1) > 1)
            there_and_back<PASS + 1>(tile, filter), shared_pass<PASS, true>(tile, filter);
    }
};
