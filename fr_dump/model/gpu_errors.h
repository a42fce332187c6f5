// GpuErrors are the errors that a recording's GPUs reported, with a row for each kind on each
// device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "recorder/event.h"

namespace contprof {

class GpuErrors {
 public:
  struct Row {
    std::uint32_t device = 0;
    std::uint32_t xid = 0;  // 0 if it has none
    std::string error;
    std::string usually;  // whose fault it is
    bool is_fatal = false;
    double count = 0;
    std::int64_t first_ns = 0;
  };

  // Takes any mark.
  void add(const Event& mark);
  // The fatal ones first, and then by time.
  const std::vector<Row>& rows() const { return rows_; }

 private:
  std::vector<Row> rows_;
};

}  // namespace contprof
