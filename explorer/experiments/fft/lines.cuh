// Where the lines of one pass over memory are. passes.py fills these structs, with 8 bytes for each field.
//
// A line's number splits into three indices, each with a stride of its own on either side, so any axis of any view can
// be transformed. When a long signal is split into a matrix, one of the indices is `row`: the line's place in it.
#pragma once
#include "scalar.cuh"

using Real = decltype(T::re);

// What memory holds.
enum Form {
    COMPLEX,
    REAL,       // on the way out, the imaginary part is dropped
    HERMITIAN,  // the spectrum for irfft. The terms that have no mirror image are made real, and halved.
    PAIRS,      // real numbers, of which each two make one complex point
    FOLDED,     // the spectrum of a real signal that is transformed as PAIRS
};

struct Side {
    int64 strides[3];             // in bytes
    alignas(8) int point_stride;  // in bytes
    alignas(8) unsigned points, longer_rows;  // memory has `points` of a line, and one more in the first `longer_rows`
    const T* factors;                         // by which the points are multiplied; may be null
    alignas(8) unsigned factors_step;         // between rows
    alignas(8) unsigned across;               // neighbouring lines are closer in memory than neighbouring points
};

struct Line {
    char* start;
    int stride;
    unsigned points, row;
    const T* factors;

    template <class S> S* at(int point) const {
        S* address;  // the compiler would use five instructions for this
        asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(stride), "r"(point), "l"(start));
        __builtin_assume(__isGlobal(address));
        return address;
    }
    Line after(int point) const { return {at<char>(point), stride, points, row, factors + point}; }
    T factor(int point) const { return read_only<1>(factors + point).at[0]; }
};

// Divides a number below 2³¹ by multiplying.
struct Divisor {
    alignas(8) unsigned value, multiplier, shift;
    unsigned quotient(unsigned n) const { return __umulhi(2 * n, multiplier) >> shift; }
};

struct Lines {
    Side from, to;
    alignas(8) unsigned count, per_block;
    Divisor extents[2];             // of the two faster indices
    alignas(8) unsigned row_index;  // which index is the row; 3 if none is
    alignas(8) unsigned is_flat;    // there is one index, and no row
    alignas(8) unsigned nyquist_row, nyquist_point;

    Line find(const Side& side, char* array, unsigned number) const {
        Line line = {array + number * side.strides[0], side.point_stride, side.points, 0, side.factors};
        if (!is_flat) {
            const unsigned rest = extents[0].quotient(number), k = extents[1].quotient(rest);
            const unsigned i = number - rest * extents[0].value, j = rest - k * extents[1].value;
            line.start = array + i * side.strides[0] + j * side.strides[1] + k * side.strides[2];
            line.row = row_index == 0 ? i : row_index == 1 ? j : row_index == 2 ? k : 0;
            line.points += line.row < side.longer_rows;
            line.factors += line.row * side.factors_step;
        }
        return line;
    }

    // Whether a term of a real signal's spectrum is its own mirror image.
    bool is_real(unsigned row, unsigned point) const {
        return (row | point) == 0 || (row == nyquist_row && point == nyquist_point);
    }
};
