// Arrays for the inner loop.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "lanes.h"

namespace tlt {

// Starts at a cache line, so that no vector load spans two.
template <typename T> class Aligned {
  public:
    T* resize(size_t count) {
        lines_.resize(std::max(lines_.size(), count / kPerLine + 1));
        return data();
    }
    T* data() { return reinterpret_cast<T*>(lines_.data()); }

  private:
    static constexpr size_t kLineBytes = 64;
    static constexpr size_t kPerLine = kLineBytes / sizeof(T);
    struct alignas(kLineBytes) Line {
        std::array<T, kPerLine> values;
    };
    std::vector<Line> lines_;
};

// A list that grows without moving. `std::deque` has blocks so small that it is slow to index.
template <typename T> class Growing {
  public:
    explicit Growing(size_t count = 0) {
        while (size_ < count) {
            push_back({});
        }
    }

    void push_back(const T& value) {
        if (size_ % kBlock == 0) {
            blocks_.push_back(std::make_unique_for_overwrite<T[]>(kBlock));
        }
        (*this)[size_++] = value;
    }

    T& operator[](size_t index) const { return blocks_[index / kBlock][index % kBlock]; }
    size_t size() const { return size_; }

  private:
    static constexpr size_t kBlock = 4096;

    std::vector<std::unique_ptr<T[]>> blocks_;
    size_t size_ = 0;
};

// An array that is filled a page at a time, when the page is first used, so that what is not used costs nothing.
template <typename T, size_t kPage> class Paged {
  public:
    Paged(size_t count, T blank)
        : values_(std::make_unique_for_overwrite<T[]>(count + kPage)), is_ready_(count / kPage + 1), blank_(blank) {}

    void reset() {
        for (const size_t page : ready_) {
            is_ready_[page] = 0;
        }
        ready_.clear();
    }

    // Must come before any use of the elements from `first` to `last`.
    void prepare(size_t first, size_t last) {
        for (size_t page = first / kPage; page <= last / kPage; ++page) {
            if (is_ready_[page] == 0) [[unlikely]] {
                fill(page);
            }
        }
    }

    T* data() { return values_.get(); }
    T& operator[](size_t index) { return values_[index]; }

  private:
    [[gnu::noinline]] void fill(size_t page) {
        std::fill_n(&values_[page * kPage], kPage, blank_);
        is_ready_[page] = 1;
        ready_.push_back(page);
    }

    std::unique_ptr<T[]> values_;
    std::vector<u8> is_ready_;
    std::vector<size_t> ready_;
    T blank_;
};

} // namespace tlt
