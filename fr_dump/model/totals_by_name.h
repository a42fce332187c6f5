// TotalsByName has a row for each name, in bounded memory. Names that find no room share one row.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "base/string_map.h"
#include "recorder/event.h"

namespace contprof {

inline constexpr std::string_view kFurtherNames = "(further names)";

struct Timing {
  std::string name;
  std::uint64_t count = 0;
  double total_ms = 0;
  double max_ms = 0;

  void add(double ms) {
    ++count;
    total_ms += ms;
    max_ms = std::max(max_ms, ms);
  }
};

// TopRows are the first rows of a table.
template <typename Row>
struct TopRows {
  std::vector<Row> rows;
  std::size_t of = 0;
};

// A Row has a `name`.
template <typename Row = Timing>
class TotalsByName {
 public:
  // Long events have room of their own, which a flood of short ones cannot take.
  std::uint32_t index_of(std::string_view name, double ms) {
    if (const auto found = indices_.find(name); found != indices_.end()) return found->second;
    const std::size_t bytes = 2 * name.size() + sizeof(Row) + kBytesPerEntry;
    if (bytes_ + bytes > (ms >= 1 ? 2 * kRoom : kRoom)) {
      if (!shared_) shared_ = add_row(kFurtherNames);
      return *shared_;
    }
    bytes_ += bytes;
    return indices_.emplace(name, add_row(name)).first->second;
  }

  Row& at(std::string_view name, double ms) { return rows_[index_of(name, ms)]; }
  Row& operator[](std::uint32_t index) { return rows_[index]; }
  bool is_shared(const Row& row) const { return shared_ && &row == &rows_[*shared_]; }
  const std::vector<Row>& rows() const { return rows_; }

  // Rows of equal weight stay in the order in which their names first came.
  template <typename Weigh>
  TopRows<Row> heaviest(std::size_t most, const Weigh& weigh) const {
    std::vector<const Row*> order;
    for (const Row& row : rows_) order.push_back(&row);
    std::stable_sort(order.begin(), order.end(),
                     [&weigh](const Row* a, const Row* b) { return weigh(*b) < weigh(*a); });
    order.resize(std::min(most, order.size()));
    TopRows<Row> top{{}, rows_.size()};
    for (const Row* row : order) top.rows.push_back(*row);
    return top;
  }

  TopRows<Row> longest(std::size_t most) const {
    return heaviest(most, [](const Row& row) { return row.total_ms; });
  }

 private:
  static constexpr std::size_t kRoom = 12 << 20;
  static constexpr std::size_t kBytesPerEntry = 96;

  std::uint32_t add_row(std::string_view name) {
    rows_.emplace_back().name = name;
    return static_cast<std::uint32_t>(rows_.size() - 1);
  }

  StringMap<std::uint32_t> indices_;
  std::vector<Row> rows_;
  std::optional<std::uint32_t> shared_;
  std::size_t bytes_ = 0;
};

}  // namespace contprof
