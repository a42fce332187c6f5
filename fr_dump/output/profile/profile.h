// A profile says how much time went to each stack. docs/exports.md says what the stacks are.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"

namespace contprof::profile {

struct ProfileValues {
  std::int64_t wall_ns = 0;
  std::int64_t cpu_ns = 0;
  std::int64_t gpu_ns = 0;
  std::int64_t traced_ns = 0;   // in ranges, without those inside them
  std::int64_t calls = 0;       // ranges, and pieces of GPU work
  std::int64_t live_bytes = 0;  // of the sampled heap, for pprof alone

  std::int64_t of(Weight weight) const {
    return std::array{wall_ns, cpu_ns, gpu_ns, traced_ns}[index_of(weight)];
  }
};

struct ProfileEntry {
  const RecordingInfo& info;
  std::string_view thread;       // a name that no other thread of the process has
  std::span<const Frame> stack;  // outermost first, and never empty; a range has no file
  ProfileValues values;
};

// Memory is bounded, so where there are very many stacks, one may come more than once.
// Returns what the recordings lack, a sentence each.
std::vector<std::string> for_each_profile_entry(
    std::span<Recording> processes, const std::function<void(const ProfileEntry&)>& visit);

std::string no_time_in_profile(Weight weight);

// A line for each stack, as flame graph tools read: "thread;outer;inner NANOSECONDS".
void write_folded(std::span<Recording> processes, const ExportOptions& options, Output& output);

// pprof's profile.proto, gzipped, with every weight as a sample type.
void write_pprof(std::span<Recording> processes, const ExportOptions& options, Output& output);

// What a profile's recordings lack. Totals cannot show it, as a timeline does.
class MissingData {
 public:
  // For each process, in this order.
  void begin(const StoredSource& source);
  void add_gap(const Event& gap);
  void end(const RecordingInfo& info);

  std::vector<std::string> sentences() const;

 private:
  Period window_;
  double seconds_ = 0;                   // of all processes, as are the others
  double without_detail_s_ = 0;          // in streams
  std::map<std::string, double> gap_s_;  // by name and reason
  std::map<std::string, std::uint64_t> lost_;
  std::vector<std::string> left_out_;
};

}  // namespace contprof::profile
