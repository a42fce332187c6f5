#pragma once

#include <cstdint>

#include "dump/output.h"
#include "fr_dump/model/spill/scratch_file.h"

namespace contprof::cli {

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
