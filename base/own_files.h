// These keep our descriptors apart from the program's, if possible in a table for one thread alone.
// There we can neither take a number that the program counts on nor touch one of its files, and it
// cannot close ours or pass them to a child.
#pragma once
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/file.h"

namespace contprof {

enum class Stderr : bool { kDrop, kKeep };

// Gives the calling thread a table with nothing of the program's in it. Before Linux 5.9 a
// container may forbid that, and the thread then goes on sharing the program's.
void take_own_files(Stderr with_stderr = Stderr::kDrop);
bool has_own_files();
// From now on, take_own_files() does nothing. That is for a program whose allocator has been hooked
// by a tool that writes to a descriptor, on whichever thread allocates. False if it was so already.
bool share_programs_files();

// Whether the program's descriptor 2 is a stderr, and not a file that merely got that number.
bool has_stderr();

// Which file a descriptor stands for. A program that closes all descriptors, as a daemon does,
// gets the numbers of ours for its own files.
struct FileId {
  dev_t device = 0;
  ino_t inode = 0;

  bool operator==(const FileId&) const = default;

  // Zeros if it is not open.
  static FileId of(int descriptor) {
    struct stat status {};
    if (fstat(descriptor, &status) != 0) return {};
    return {status.st_dev, status.st_ino};
  }
  static FileId of_folder_with(const std::string& file) {
    struct stat status {};
    const std::string folder = file.substr(0, file.rfind('/'));
    return stat(folder.c_str(), &status) == 0 ? FileId{status.st_dev, status.st_ino} : FileId{};
  }
};

// An UnsharedDescriptor is one that a forked child closes at once. One of a ring would keep its
// memory, and its lock, so that a dead ring looked alive. The child must never destroy its copy of
// this object. This matters only where our threads cannot have files of their own.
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

// A descriptor that is used again and again, though the program may close it at any time where our
// threads cannot have files of their own.
class KeptDescriptor {
 public:
  // -1 once its number is no longer ours.
  int get() const { return file_ && FileId::of(file_.get()) == identity_ ? file_.get() : -1; }
  void reset(FileDescriptor file = {}) {
    file_.reset(std::move(file));
    identity_ = file_ ? FileId::of(file_.get()) : FileId{};
  }

 private:
  UnsharedDescriptor file_;
  FileId identity_;
};

// A small file of the kernel's, kept open because it is read again and again.
class KeptFile {
 public:
  explicit KeptFile(std::string path) : path_(std::move(path)) { open(); }

  // Empty on failure. It lasts until the next call.
  std::string_view read() {
    if (file_ && FileId::of(file_.get()) != identity_) open();
    const ssize_t size = file_ ? ::pread(file_.get(), buffer_.data(), buffer_.size(), 0) : 0;
    return {buffer_.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
  }

 private:
  void open() {
    file_.reset();  // first, since the new descriptor may get the old one's number
    file_.reset(above_standard(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)));
    identity_ = FileId::of(file_.get());
  }

  std::string path_;
  UnsharedDescriptor file_;
  FileId identity_;
  std::array<char, 4096> buffer_{};
};

}  // namespace contprof
