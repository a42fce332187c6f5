// These open what -o names.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "dump/output.h"
#include "fr_dump/analysis/page.h"
#include "fr_dump/model/spill/scratch_file.h"

namespace contprof::cli {

inline bool names_stdout(const std::string& name) { return name.empty() || name == "-"; }
bool names_gzip(const std::string& name);
// Throws UsageError if the output is one of these files, under any name.
void refuse_to_replace(const std::string& name, const std::vector<std::string>& inputs);

// It has colour if that output is a terminal.
Page page_for(const std::string& name);

// These refuse to replace an input. An unfinished file is removed, also on Ctrl-C.

// Gzipped if its name says so.
std::unique_ptr<Output> open_output(const std::string& name,
                                    const std::vector<std::string>& inputs);
// Takes the bytes as they are. Binary ones are kept from a terminal.
std::unique_ptr<Output> open_raw_output(const std::string& name,
                                        const std::vector<std::string>& inputs, bool is_binary);

// An output that is kept in a scratch file, to be measured, copied or served.
class Spool final : public Output {
 public:
  void write(std::string_view bytes) override;
  int descriptor() const { return file_.descriptor(); }
  std::uint64_t size() const { return size_; }
  void copy_to(Output& output) const;

 private:
  ScratchFile file_;
  std::uint64_t size_ = 0;
};

}  // namespace contprof::cli
