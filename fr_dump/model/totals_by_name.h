#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/string_map.h"

namespace contprof::views {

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

// The first rows of a table.
template <typename Row>
struct TopRows {
  std::vector<Row> rows;
  std::size_t of = 0;
};

// A row for each name, in bounded memory. Names that find no room share one row.
template <typename Row>
class NamedRows {
 public:
  // Long events have room of their own, which a flood of short ones cannot take.
  std::uint32_t index_of(std::string_view name, double ms) {
    if (const auto found = indices_.find(name); found != indices_.end()) return found->second;
    const std::size_t bytes = 2 * name.size() + sizeof(Row) + kBytesPerEntry;
    if (bytes_ + bytes > (ms >= 1 ? 2 * kRoom : kRoom)) name = kFurtherNames;
    return find_or_make(indices_, name, [&] {
      bytes_ += bytes;
      rows_.emplace_back().name = name;
      return static_cast<std::uint32_t>(rows_.size() - 1);
    });
  }

  Row& at(std::string_view name, double ms) { return rows_[index_of(name, ms)]; }
  Row& operator[](std::uint32_t index) { return rows_[index]; }
  const std::vector<Row>& rows() const { return rows_; }

  template <typename Weigh>
  TopRows<Row> heaviest(std::size_t most, const Weigh& weigh) const {
    std::vector<std::pair<double, std::size_t>> order;
    for (std::size_t i = 0; i < rows_.size(); ++i) order.emplace_back(-weigh(rows_[i]), i);
    std::sort(order.begin(), order.end());
    order.resize(std::min(most, order.size()));
    TopRows<Row> top{{}, rows_.size()};
    for (const auto& [weight, index] : order) top.rows.push_back(rows_[index]);
    return top;
  }

  TopRows<Row> longest(std::size_t most) const {
    return heaviest(most, [](const Row& row) { return row.total_ms; });
  }

 private:
  static constexpr std::size_t kRoom = 6 << 20;
  static constexpr std::size_t kBytesPerEntry = 96;

  StringMap<std::uint32_t> indices_;
  std::vector<Row> rows_;
  std::size_t bytes_ = 0;
};

}  // namespace contprof::views
