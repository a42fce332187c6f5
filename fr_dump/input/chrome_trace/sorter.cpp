#include "fr_dump/input/chrome_trace/sorter.h"

#include <algorithm>
#include <functional>
#include <queue>

namespace contprof::kineto {
namespace {

// Spelled out, since std::array's own goes through a three-way comparison of each element.
bool is_before(const Sorter::Key& a, const Sorter::Key& b) {
  if (a[0] != b[0]) return a[0] < b[0];
  if (a[1] != b[1]) return a[1] < b[1];
  return a[2] != b[2] ? a[2] < b[2] : a[3] < b[3];
}

}  // namespace

void Sorter::add(const Record& record) {
  if (entries_.capacity() == 0) {
    bytes_.reserve(limits_.sort_bytes / 4 * 3);
    entries_.reserve(limits_.sort_bytes / 4 / sizeof(Entry) + 1);
  }
  if (entries_.size() == entries_.capacity() || bytes_.size() + record.size() > bytes_.capacity()) {
    spill();
  }
  entries_.push_back({key_of_(record.head), bytes_.size()});
  record.append_to(bytes_);
}

void Sorter::drain_memory(const RecordVisitor& visit) {
  // Traces are nearly in order, which suits merging better than it does partitioning.
  std::stable_sort(entries_.begin(), entries_.end(),
                   [](const Entry& a, const Entry& b) { return is_before(a.key, b.key); });
  for (const Entry& entry : entries_) visit(Record::at(bytes_.data() + entry.offset));
  entries_.clear();
  bytes_.clear();
}

void Sorter::spill() {
  RunWriter writer(file_);
  drain_memory([&writer](const Record& record) { writer.add(record); });
  runs_.push_back(writer.finish());
}

void Sorter::merge(std::span<const Run> runs, const RecordVisitor& visit) const {
  struct Front {
    RunReader reader;
    Record record;
    Key key;
  };
  const auto is_later = [](const Front* a, const Front* b) {
    return is_before(b->key, a->key) || (!is_before(a->key, b->key) && b < a);
  };
  std::vector<Front> fronts;
  fronts.reserve(runs.size());
  std::priority_queue<Front*, std::vector<Front*>, decltype(is_later)> queue(is_later);
  const auto advance = [&](Front& front) {
    if (!front.reader.next(front.record)) return;
    front.key = key_of_(front.record.head);
    queue.push(&front);
  };
  for (const Run& run : runs) advance(fronts.emplace_back(Front{{file_, run}, {}, {}}));
  while (!queue.empty()) {
    Front& first = *queue.top();
    queue.pop();
    visit(first.record);
    advance(first);
  }
}

void Sorter::drain(const RecordVisitor& visit) {
  runs_.empty() ? drain_memory(visit) : spill();
  std::string().swap(bytes_);
  std::vector<Entry>().swap(entries_);
  while (runs_.size() > limits_.runs_merged) {
    std::vector<Run> longer;
    RunWriter writer(file_);
    for (std::size_t i = 0; i < runs_.size(); i += limits_.runs_merged) {
      merge(std::span(runs_).subspan(i, std::min(limits_.runs_merged, runs_.size() - i)),
            [&writer](const Record& record) { writer.add(record); });
      longer.push_back(writer.finish());
    }
    runs_ = std::move(longer);
  }
  merge(runs_, visit);
  runs_.clear();
  file_ = {};
}

}  // namespace contprof::kineto
