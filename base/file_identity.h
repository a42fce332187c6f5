#pragma once

#include <sys/stat.h>

namespace contprof {

// Which file a descriptor stands for. A program that closes all descriptors, as a daemon does,
// gets the numbers of ours for its own files.
struct FileIdentity {
  dev_t device = 0;
  ino_t inode = 0;

  bool operator==(const FileIdentity&) const = default;

  // Zeros if it is not open.
  static FileIdentity of(int descriptor) {
    struct stat status {};
    if (fstat(descriptor, &status) != 0) return {};
    return {status.st_dev, status.st_ino};
  }
};

}  // namespace contprof
