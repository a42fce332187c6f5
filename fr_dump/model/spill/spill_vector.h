#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <type_traits>

#include "fr_dump/model/spill/spill_buffer.h"

namespace contprof {

// A vector of any length in bounded memory. It is fast where each access is near a recent one.
template <typename T>
class SpillVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](std::size_t i) { return *reinterpret_cast<T*>(bytes_.at(i * sizeof(T))); }
  const T& operator[](std::size_t i) const {
    return *reinterpret_cast<const T*>(bytes_.at(i * sizeof(T)));
  }
  T& back() { return (*this)[size_ - 1]; }

  void push_back(T item) {
    bytes_.grow_to((size_ + 1) * sizeof(T));
    new (bytes_.at(size_++ * sizeof(T))) T(item);
  }
  void pop_back() { --size_; }

  // The index of the first item for which `is_before` fails. The search widens from the last
  // one's result, so a series of searches in order takes linear time.
  template <typename Predicate>
  std::size_t partition_point(Predicate is_before) const {
    std::size_t low = std::min(last_found_, size_);
    std::size_t high = low;
    for (std::size_t step = 1; low > 0 && !is_before((*this)[low - 1]); step *= 2) {
      high = low - 1;
      low -= std::min(step, low);
    }
    for (std::size_t step = 1; high < size_ && is_before((*this)[high]); step *= 2) {
      low = high + 1;
      high = std::min(high + step, size_);
    }
    while (low < high) {
      const std::size_t middle = low + (high - low) / 2;
      if (is_before((*this)[middle])) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return last_found_ = low;
  }

 private:
  SpillBuffer bytes_;
  std::size_t size_ = 0;
  mutable std::size_t last_found_ = 0;
};

}  // namespace contprof
