#pragma once

#include <map>
#include <string>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof::profile {

// What a profile's recordings lack. Totals cannot show it, as a timeline does.
class Lacks {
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
