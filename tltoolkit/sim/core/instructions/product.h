// The one matrix multiply behind every Tensor Core instruction. It sums in double precision and rounds once.
//
// The core knows no fragment layout. A fragment's values are numbered 32 x (place in the lane) + lane, and the decoder
// gives tables from the elements of a matrix, row by row, to those numbers.
#pragma once

#include "../cluster.h"

namespace tlt {

// A matrix in the registers of a warp. In an operation's numbers it is its element, its count of rows, a length of 1 or
// 4, and its table after its count. An entry of the table stands for that length of neighbours on both sides. The table
// of a result goes the other way.
struct Fragment {
    Fragment(Cursor& numbers, Cursor& all_rows)
        : element(numbers.next<Element>()), rows(all_rows.take(numbers.next())), run(numbers.next()),
          table(numbers.counted()) {}

    size_t size() const { return table.size() * run; }

    // `scratch` is overwritten.
    double* read(const Registers& registers, int warp, Aligned<double>& matrix, Aligned<double>& scratch) const;
    void write(Registers& registers, int warp, const double* matrix, bool saturates, Aligned<double>& scratch) const;

    Element element;
    Words rows;
    size_t run;
    Words table;
};

// Decodes elements to doubles, in the order in which they lie in memory.
void decode_in_order(Element element, std::span<const u8> bytes, double* values);

// Which row of B each element of a sparse A meets. In an operation's numbers it is two tables after their lengths:
// for each element, 32 x lane + bit of its two-bit index in the metadata; for each column, the row for each index.
// After them comes a bit for each of the 16 values of a pair of indices, set if it is valid.
struct Sparsity {
    Sparsity(Cursor& numbers, Cursor& rows)
        : metadata(rows.next()), places(numbers.counted()), choices(numbers.counted()), valid(numbers.next()) {}

    // Empty for a dense A. Reports invalid metadata, except beside the zeros or NaNs that pad a tile of `a`.
    std::span<const u32> read(Cluster& cluster, int pc, int warp, const double* a) const;

    s32 metadata;
    Words places;
    Words choices;
    s32 valid;
};

// A is m x k, after any zeros are left out, and B has rows of n. m and n are multiples of 8.
struct Product {
    explicit Product(Cursor& numbers)
        : m(numbers.next()), n(numbers.next()), k(numbers.next()), saturates(numbers.next<bool>()) {}

    // D += A B. With `is_exact`, a double holds each product.
    void add(const double* a, std::span<const u32> rows_of_b, const double* b, double* d, bool is_exact) const;

    size_t m;
    size_t n;
    size_t k;
    bool saturates;
};

// A wgmma has brought A or B from shared memory into `Launch::tile`.
struct Fetch {
    bool is_left;
    Element element;
    bool is_k_major;
    size_t k;
    Words order; // of each eight rows of A or columns of B
};

// What one warp multiplies, one or more times over. A or B is null if it was fetched, and C if it is not added.
struct Multiplication {
    int warp;
    const Product& product;
    const Fragment* a;
    const Fragment* b;
    const Fragment* c;
    const Fragment& d;
    std::span<const u32> rows_of_b;
    const double* left;
    const double* right;
};

inline void tell_product(Cluster& cluster, const Multiplication& multiplication) {
    constexpr size_t kProductsInWork = 256;
    cluster.launch.work += multiplication.d.size() * multiplication.product.k / kProductsInWork;
    cluster.trace(&Observer::multiplied, multiplication);
}

} // namespace tlt
