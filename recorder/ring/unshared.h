#pragma once

#include "base/file.h"

namespace contprof {

// A descriptor that a forked child closes at once. One of a ring would keep its memory, and its
// lock, so that a dead ring looked alive. The child must never destroy its copy of this object.
// This matters only where our threads cannot have files of their own.
class UnsharedDescriptor {
 public:
  UnsharedDescriptor() = default;
  explicit UnsharedDescriptor(FileDescriptor file) { reset(std::move(file)); }
  UnsharedDescriptor(const UnsharedDescriptor&) = delete;
  UnsharedDescriptor& operator=(const UnsharedDescriptor&) = delete;
  ~UnsharedDescriptor() { reset(); }

  int get() const { return file_.get(); }
  explicit operator bool() const { return static_cast<bool>(file_); }
  // Leaves errno as it is.
  void reset(FileDescriptor file = {});

  static void close_all_after_fork();

 private:
  FileDescriptor file_;
};

}  // namespace contprof
