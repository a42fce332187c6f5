#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "dump/recording.h"
#include "dump/string_map.h"

namespace contprof {

struct NameTotals {
  std::string name;
  std::uint64_t count = 0;
  double total_ms = 0;  // including what is nested inside
  double max_ms = 0;
};

struct StackTotals {
  std::uint32_t tid = 0;
  std::vector<std::string> frames;  // innermost first
  std::uint64_t samples = 0;
  std::uint64_t gil_samples = 0;
  std::uint64_t on_cpu_samples = 0;
  double ms = 0;
};

struct OpenWork {
  std::string name;
  std::string args;
  std::uint32_t tid = 0;
  double ms = 0;
};

// Lists are largest first, and short.
struct Summary {
  RecordingInfo info;
  std::map<std::string, std::uint64_t> events;  // by category
  std::vector<OpenWork> open;
  std::uint64_t open_count = 0;
  std::vector<NameTotals> spans;
  std::vector<NameTotals> ops;
  std::vector<StackTotals> stacks;          // by time on a CPU, then by time
  std::vector<StackTotals> subject_stacks;  // of the slow range's thread, while it lasted
};

class Summarizer final : public EventSink {
 public:
  void begin(const RecordingInfo& info) override { summary_.info = info; }
  void event(const Event& event) override;
  void end(const RecordingInfo& info) override;

  const Summary& summary() const { return summary_; }

 private:
  void add_sample(const Event& sample);

  Summary summary_;
  std::array<std::uint64_t, kCategories.size()> counts_{};
  StringMap<NameTotals> spans_;
  StringMap<NameTotals> ops_;
  StringMap<StackTotals> stacks_;
  StringMap<StackTotals> subject_stacks_;
};

std::string summary_text(const Summary& summary, const std::string& path);
std::string summary_json(const Summary& summary, const std::string& path,
                         const std::vector<std::string>& warnings);

}  // namespace contprof
