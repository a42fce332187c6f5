#pragma once

#include <utility>

#include "base/file_identity.h"
#include "recorder/ring/unshared.h"

namespace contprof {

// A descriptor that is used again and again, though the program may close it at any time where our
// threads cannot have files of their own.
class KeptDescriptor {
 public:
  // -1 once its number is no longer ours.
  int get() const { return file_ && FileIdentity::of(file_.get()) == identity_ ? file_.get() : -1; }
  void reset(FileDescriptor file = {}) {
    file_.reset(std::move(file));
    identity_ = file_ ? FileIdentity::of(file_.get()) : FileIdentity{};
  }

 private:
  UnsharedDescriptor file_;
  FileIdentity identity_;
};

}  // namespace contprof
