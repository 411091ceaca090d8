// How marks pass through a matrix multiply: from an element of A to its row of D, and from one of B to its column.
// An integer times zero is zero. A float is not, since it may be a NaN.
#pragma once

#include "../../instructions/product.h"
#include "marks.h"

namespace tlt {

class MarkedProducts {
  public:
    // `origins` are of the bytes of the tile, and are empty if none is marked.
    void fetch(const Fetch& fetch, std::span<const Origin> origins) {
        std::vector<Origin>& matrix = fetch.is_left ? a_ : b_;
        const size_t size = bits_of(fetch.element) / 8;
        const size_t count = origins.size() / size / fetch.k;
        matrix.resize(origins.size() / size);
        for (size_t line = 0; line < count; ++line) {
            const size_t from = line / fetch.order.size() * fetch.order.size() + fetch.order[line % fetch.order.size()];
            for (size_t step = 0; step < fetch.k; ++step) {
                const size_t element = fetch.is_k_major ? from * fetch.k + step : step * count + from;
                matrix[fetch.is_left ? line * fetch.k + step : step * count + line] =
                    std::ranges::max(origins.subspan(element * size, size));
            }
        }
    }

    void multiply(Marks& marks, const Multiplication& work) {
        for (const auto& [fragment, matrix] : {std::pair(work.a, &a_), {work.b, &b_}}) {
            if (fragment != nullptr) {
                read(marks, *fragment, work.warp, *matrix);
            }
        }
        d_.clear();
        if (work.c != nullptr) {
            read(marks, *work.c, work.warp, d_);
        }
        if (a_.empty() && b_.empty() && d_.empty()) {
            return marks.clear(work.d.rows, {work.warp, kAllLanes});
        }
        d_.resize(work.d.size());
        if (!a_.empty() || !b_.empty()) {
            add(work);
        }
        write(marks, work.d, work.warp);
    }

  private:
    // Where a fragment's value lies: its row among the fragment's, its lane, and its bits there.
    struct Place {
        Place(Element element, size_t value)
            : row(value / kWarp * bits_of(element) / 32), lane(value % kWarp),
              bits(first_lanes(bits_of(element)) << value / kWarp * bits_of(element) % 32),
              rows(std::max(bits_of(element) / 32, 1)) {}

        size_t row;
        size_t lane;
        u32 bits;
        size_t rows;
    };

    static void read(const Marks& marks, const Fragment& fragment, int warp, std::vector<Origin>& matrix) {
        matrix.assign(marks.has(fragment.rows, warp) ? fragment.size() : 0, 0);
        for (size_t at = 0; at < matrix.size(); ++at) {
            const Place place(fragment.element, fragment.table[at / fragment.run] + at % fragment.run);
            for (const s32 row : fragment.rows.subspan(place.row, place.rows)) {
                const Mark& mark = marks.of(row, warp);
                matrix[at] = (mark.bits[place.lane] & place.bits) != 0 ? mark.origins[place.lane] : matrix[at];
            }
        }
    }

    void add(const Multiplication& work) {
        const auto [m, n, k, saturates] = work.product;
        const bool is_integer = work.d.element == Element::s32;
        for (size_t line = 0; line < d_.size() / n; ++line) {
            Origin* const sums = &d_[line * n];
            for (size_t step = 0; step < k; ++step) {
                const size_t at = line * k + step;
                const size_t row = (work.rows_of_b.empty() ? line / m * k + step : work.rows_of_b[at]) * n;
                const Origin left = a_.empty() ? 0 : a_[at];
                if (left != 0 || (!b_.empty() && (!is_integer || work.left[at] != 0))) {
                    add_row(left, row, is_integer ? work.right : nullptr, {sums, n});
                }
            }
        }
    }

    // One element of A times the row of B that starts at `row`. B's values are given if they are integers.
    void add_row(Origin left, size_t row, const double* integers, std::span<Origin> sums) const {
        for (size_t column = 0; column < sums.size(); ++column) {
            const Origin right = b_.empty() ? 0 : b_[row + column];
            const bool vanishes = integers != nullptr && right == 0 && integers[row + column] == 0;
            sums[column] = std::max({sums[column], right, vanishes ? 0 : left});
        }
    }

    void write(Marks& marks, const Fragment& fragment, int warp) const {
        std::vector<Mark> rows(fragment.rows.size());
        for (size_t value = 0; value < d_.size(); ++value) {
            if (const Origin origin = d_[fragment.table[value / fragment.run] + value % fragment.run]) {
                const Place place(fragment.element, value);
                for (Mark& mark : std::span(rows).subspan(place.row, place.rows)) {
                    mark.bits[place.lane] |= place.bits;
                    mark.origins[place.lane] = origin;
                }
            }
        }
        for (size_t at = 0; at < rows.size(); ++at) {
            marks.set(fragment.rows[at], {warp, kAllLanes}, rows[at].bits, rows[at].origins, kComputed);
        }
    }

    // The origin of each element. A matrix with no mark is empty.
    std::vector<Origin> a_;
    std::vector<Origin> b_;
    std::vector<Origin> d_;
};

} // namespace tlt
