#pragma once

#include <cstdint>

#include "dump/output.h"

namespace contprof::cli {

// A temporary file without a name, so that nothing can be left behind.
class Spool final : public Output {
 public:
  Spool();

  void write(std::string_view bytes) override;
  int descriptor() const { return file_.get(); }
  std::uint64_t size() const { return size_; }
  void copy_to(Output& output) const;

 private:
  std::string folder_;
  FileDescriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace contprof::cli
