// Ops by name and by input shape.
#pragma once

#include <unordered_map>

#include "fr_dump/analysis/stats/covered_time.h"
#include "fr_dump/analysis/stats/pieces.h"
#include "fr_dump/model/totals_by_name.h"

namespace contprof::views {

struct OpRow : Timing {
  std::string shapes;  // with `types`, only in the table by shape
  std::string types;
  double self_ms = 0;  // without the ops inside it
  double gpu_ms = 0;   // of the work that it launched itself
  double tensor_core_ms = 0;
  double allocated_bytes = 0;
  double freed_bytes = 0;
};

struct Operators {
  std::uint64_t count = 0;
  double self_ms = 0;
  TopRows<OpRow> by_name;   // by self, total or GPU time or memory, whichever is the greater share
  TopRows<OpRow> by_shape;  // empty unless shapes were recorded
};

class OperatorTable {
 public:
  explicit OperatorTable(const CoveredTime& covered) : covered_(covered) {}

  void add(const Event& op, PieceSorter& sorter);
  void sweep(const Piece& piece);
  Operators finish();

 private:
  static constexpr std::uint32_t kShaped = 1U << 31;  // marks a row of the table by shape

  struct ShapeRow : OpRow {
    std::uint32_t name_row = 0;
  };
  struct OpenOp {
    std::int64_t end_ns;
    std::uint32_t row;
  };
  struct Launch {
    std::uint32_t correlation = 0;
    std::uint32_t row = UINT32_MAX;
  };

  template <typename Change>
  void change(std::uint32_t row, const Change& apply);
  std::uint32_t row_with_args(const Event& op, std::uint32_t name_row, double ms);
  std::vector<OpenOp>& open_around(const Piece& piece);
  Launch& launch_of(const Piece& piece);

  const CoveredTime& covered_;
  NamedRows<OpRow> by_name_;
  NamedRows<ShapeRow> by_shape_;  // named by the op, its shapes and its types
  std::string key_;
  std::uint32_t ordinal_ = 0;
  std::unordered_map<std::uint32_t, std::vector<OpenOp>> open_;  // by thread
  std::size_t threads_until_tidying_ = 1024;
  std::vector<Launch> launches_;  // the latest
};

}  // namespace contprof::views
