// These are thin helpers over file descriptors. They avoid iostreams, whose locale state is the
// host's.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace contprof {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() { close(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  // False, with errno set, if the kernel reports a delayed write error.
  bool close();

 private:
  int fd_ = -1;
};

// Takes a new descriptor. If that is 0, 1 or 2 it is moved, or the program would print into it.
FileDescriptor above_standard(int descriptor);
// Closes all from `first` on. With `unshare` it first gives the calling thread a table of its own,
// and fails if the kernel cannot do both at once. Safe between vfork and exec.
bool close_from(int first, bool unshare = false);
// The first 4 KiB of a file such as those in /proc, or nothing if it cannot be read.
std::string read_small_file(const std::string& path);
std::string read_whole_file(const std::string& path);
// False, with errno set, on failure.
bool write_all(int fd, std::string_view bytes);
std::string error_text(int error);
// Throws std::system_error for the current errno.
[[noreturn]] void throw_errno(const std::string& what);
// Sixteen hexadecimal digits, for names that must not collide across containers.
std::string random_suffix();

}  // namespace contprof
