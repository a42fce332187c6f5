#include "fr_dump/model/gpu_errors.h"

#include <algorithm>
#include <utility>

#include "fr_dump/model/conventions.h"
#include "recorder/args.h"
#include "recorder/event_names.h"

namespace contprof {

void GpuErrors::add(const Event& mark) {
  constexpr std::size_t kMostRows = 64;
  if (mark.name != kGpuErrorName) return;
  const auto number = [&mark](std::string_view key) {
    return number_arg(mark.args, key).value_or(0);
  };
  const Row row{device_of(mark),
                number("xid") > 0 ? static_cast<std::uint32_t>(std::min(number("xid"), 1e6)) : 0,
                std::string(text_arg(mark.args, "error")),
                std::string(text_arg(mark.args, "usually")),
                number("fatal") != 0,
                number("count"),
                mark.start_ns};
  if (row.usually.empty()) return;  // the program's own mark
  const auto same = std::ranges::find_if(rows_, [&row](const Row& other) {
    return other.device == row.device && other.xid == row.xid && other.error == row.error;
  });
  if (same == rows_.end()) {
    rows_.push_back(row);
  } else {
    same->count += row.count;
    same->first_ns = std::min(same->first_ns, row.first_ns);
  }
  std::ranges::sort(rows_, {},
                    [](const Row& one) { return std::pair(!one.is_fatal, one.first_ns); });
  if (rows_.size() > kMostRows) rows_.pop_back();
}

}  // namespace contprof
