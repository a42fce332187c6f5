#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "fr_dump/model/spill/scratch_file.h"

namespace contprof {

// Sorts any number of records by their key(), in bounded memory: sorted runs go to a scratch
// file, and are merged. Records with equal keys come in any order.
template <typename T>
class SpillSorter {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit SpillSorter(std::size_t run_length = std::size_t{1} << 18) : run_length_(run_length) {}

  void add(const T& record) {
    if (records_.size() == run_length_) spill();
    records_.push_back(record);
  }

  // Visits them in order, and leaves none.
  template <typename Visit>
  void drain(Visit visit) {
    if (file_) return merge(visit);
    sort();
    for (const T& record : std::exchange(records_, {})) visit(record);
  }

 private:
  struct Run {
    std::uint64_t next = 0;  // in the file, in records
    std::uint64_t end = 0;
    std::vector<T> read{};
    std::size_t used = 0;

    const T& front() const { return read[used]; }
  };

  // Records come nearly in order, on which a merge sort is the faster.
  void sort() {
    std::stable_sort(records_.begin(), records_.end(),
                     [](const T& a, const T& b) { return a.key() < b.key(); });
  }

  void spill() {
    sort();
    if (!file_) file_.emplace();
    file_->append({reinterpret_cast<const char*>(records_.data()), records_.size() * sizeof(T)});
    const std::uint64_t first = runs_.empty() ? 0 : runs_.back().end;
    runs_.push_back({first, first + records_.size()});
    records_.clear();
  }

  template <typename Visit>
  void merge(Visit& visit) {
    constexpr std::size_t kLeastRead = 64;
    spill();
    records_ = std::vector<T>();
    const ScratchFile file = *std::exchange(file_, std::nullopt);
    std::vector<Run> runs = std::exchange(runs_, {});
    const std::size_t share = std::max(run_length_ / runs.size(), kLeastRead);
    const auto refill = [&](Run& run) {
      run.read.resize(std::min<std::uint64_t>(share, run.end - run.next));
      file.read(run.next * sizeof(T),
                {reinterpret_cast<char*>(run.read.data()), run.read.size() * sizeof(T)});
      run.next += run.read.size();
      run.used = 0;
      return !run.read.empty();
    };
    const auto is_later = [](const Run* a, const Run* b) {
      return b->front().key() < a->front().key();
    };
    std::vector<Run*> heap;
    for (Run& run : runs) {
      if (refill(run)) heap.push_back(&run);
    }
    std::make_heap(heap.begin(), heap.end(), is_later);
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), is_later);
      Run& run = *heap.back();
      bool has_more = true;
      do {
        visit(run.front());
        has_more = ++run.used < run.read.size() || refill(run);
      } while (has_more && (heap.size() == 1 || !is_later(&run, heap.front())));
      has_more ? std::push_heap(heap.begin(), heap.end(), is_later) : heap.pop_back();
    }
  }

  std::size_t run_length_;
  std::vector<T> records_;
  std::optional<ScratchFile> file_;
  std::vector<Run> runs_;
};

}  // namespace contprof
