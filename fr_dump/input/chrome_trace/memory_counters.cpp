#include "fr_dump/input/chrome_trace/memory_counters.h"

#include "fr_dump/input/chrome_trace/bounds.h"
#include "recorder/args.h"

namespace contprof::kineto {

void MemoryCounters::add(const Record& change) {
  if (totals_.size() > kMostTracks) totals_.clear();
  Totals& totals = totals_[{change.head.process, std::string(change.name)}];
  totals.allocated += change.head.number;  // torch 1.8 gave no totals
  for_each_arg(change.args, [&](std::string_view key, const ArgValue& value) {
    const auto bytes = static_cast<std::uint64_t>(std::get<std::int64_t>(value));
    if (key == "Total Allocated") {
      totals.allocated = bytes;
    } else if (bytes != totals.reserved) {
      emit(change, " reserved_bytes", totals.reserved = bytes);
    }
  });
  emit(change, " allocated_bytes", totals.allocated);
}

void MemoryCounters::emit(const Record& change, std::string_view what, std::uint64_t bytes) {
  const std::string name = std::string(change.name).append(what);
  ArgsBuilder args;
  Record counter{
      change.head, name, args.add("value", static_cast<std::int64_t>(bytes)).bytes(), {}};
  counter.head.role = Role::kWhole;
  counter.head.number = 0;
  emit_(counter);
}

}  // namespace contprof::kineto
