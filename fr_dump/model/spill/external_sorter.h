// An ExternalSorter sorts any number of records in bounded memory: sorted runs go to a RecordFile,
// and are merged. Records with equal keys keep their order.
#pragma once

#include <compare>
#include <vector>

#include "fr_dump/model/spill/record_file.h"

namespace contprof {

struct SortLimits {
  std::size_t memory_bytes = std::size_t{12} << 20;
  std::size_t runs_merged = 256;  // at a time
};

struct OwnKey {
  auto operator()(const auto& record) const { return record.key(); }
};

template <typename T, typename KeyOf = OwnKey>
class ExternalSorter {
 public:
  explicit ExternalSorter(SortLimits limits = {}) : limits_(limits) {}

  void add(const T& record) {
    if constexpr (HasText<T>) {
      text_.reserve(limits_.memory_bytes / 4 * 3);
      if (entries_.size() * sizeof(Entry) >= limits_.memory_bytes / 4 ||
          text_.size() + record.size() > text_.capacity()) {
        spill();
      }
      entries_.push_back({KeyOf()(record), text_.size()});
      record.append_to(text_);
    } else {
      if (entries_.size() * sizeof(Entry) >= limits_.memory_bytes) spill();
      entries_.push_back(record);
    }
  }

  // Visits them in order, and frees all that it holds.
  void drain(const auto& visit) {
    runs_.empty() ? drain_memory(visit) : spill();
    entries_ = std::vector<Entry>();
    std::string().swap(text_);
    while (runs_.size() > limits_.runs_merged) {
      const auto first = std::exchange(runs_, {});
      for (std::span rest = first; !rest.empty();) {
        const std::span some = rest.first(std::min(rest.size(), limits_.runs_merged));
        rest = rest.subspan(some.size());
        merge(some, [this](const T& record) { file_.add(record); });
        runs_.push_back(file_.end_run());
      }
    }
    merge(std::exchange(runs_, {}), visit);
    file_ = RecordFile<T>();
  }

 private:
  struct KeyAndOffset {
    std::invoke_result_t<KeyOf, const T&> key;
    std::size_t offset;
  };
  using Entry = std::conditional_t<HasText<T>, KeyAndOffset, T>;

  static auto key_of(const T& record) { return KeyOf()(record); }
  static const auto& key_of(const KeyAndOffset& entry) { return entry.key; }
  static const T& record_of(const T& record) { return record; }
  T record_of(const KeyAndOffset& entry) const { return T::at(text_.data() + entry.offset); }

  void drain_memory(const auto& visit) {
    // Records come nearly in order, on which a merge sort is the faster.
    std::stable_sort(entries_.begin(), entries_.end(),
                     [](const Entry& a, const Entry& b) { return key_of(a) < key_of(b); });
    for (const Entry& entry : entries_) visit(record_of(entry));
    entries_.clear();
    text_.clear();
  }

  void spill() {
    drain_memory([this](const T& record) { file_.add(record); });
    runs_.push_back(file_.end_run());
  }

  void merge(std::span<const Run> runs, const auto& visit) const {
    struct Front {
      typename RecordFile<T>::Reader reader;
      T record{};
    };
    const auto is_later = [](const Front* a, const Front* b) {
      const auto order = key_of(a->record) <=> key_of(b->record);
      return std::is_gt(order) || (std::is_eq(order) && a > b);
    };
    std::vector<Front> fronts;
    for (const Run& run : runs) fronts.push_back({{file_, run}});
    std::vector<Front*> heap;
    for (Front& front : fronts) {
      if (front.reader.next(front.record)) heap.push_back(&front);
    }
    std::make_heap(heap.begin(), heap.end(), is_later);
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), is_later);
      Front& first = *heap.back();
      bool has_more = true;
      do {
        visit(first.record);
        has_more = first.reader.next(first.record);
      } while (has_more && (heap.size() == 1 || !is_later(&first, heap.front())));
      has_more ? std::push_heap(heap.begin(), heap.end(), is_later) : heap.pop_back();
    }
  }

  SortLimits limits_;
  std::vector<Entry> entries_;
  std::string text_;
  RecordFile<T> file_;
  std::vector<Run> runs_;
};

}  // namespace contprof
