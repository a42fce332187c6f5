#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/ranks/witness.h"
#include "fr_dump/model/recording.h"

namespace contprof {

// Gathers what dumps and logs tell.
class Inquiry {
 public:
  // These throw std::runtime_error, which names the file and the mend.
  void add_dump(const std::string& path);
  void add_log(const std::string& path);  // "-" is stdin
  // It must outlive the inquiry. A cut is left out, since the calls at its edge look unfinished.
  void add_process(Process& process);

  bool has_ranks() const { return !witnesses_.empty(); }
  bool has_others() const { return dumps_without_rank_ != 0; }
  bool is_empty() const { return witnesses_.empty() && dumps_without_rank_ == 0; }
  Explanation explain();
  void warn(std::string warning) { warnings_.push_back(std::move(warning)); }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::vector<Witness> witnesses_;
  std::size_t dumps_without_rank_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace contprof
