#include "dump/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/text.h"

namespace contprof {
namespace {

std::string link_to(const FileDescriptor& file) {
  return "/proc/thread-self/fd/" + std::to_string(file.get());
}

}  // namespace

StreamOutput::StreamOutput(FileDescriptor file, std::string name)
    : file_(std::move(file)), name_(std::move(name)) {
  if (!file_) throw_errno("cannot write " + name_);
}

void StreamOutput::write(std::string_view bytes) {
  if (!write_all(file_.get(), bytes)) throw_errno("cannot write " + name_);
}

AtomicFile::AtomicFile(std::string path, mode_t mode)
    : path_(std::move(path)),
      temporary_(path_.substr(0, path_.size() - base_name(path_).size()) + ".contprof-" +
                 random_suffix() + ".tmp") {
  // With no name until it is complete, not even a SIGKILL leaves anything behind.
  const std::string folder = path_.substr(0, path_.size() - base_name(path_).size()) + ".";
  file_ = above_standard(::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
  is_nameless_ = file_ && access(link_to(file_).c_str(), F_OK) == 0;
  if (is_nameless_) return;
  file_ = above_standard(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file_) throw_errno("cannot write " + path_);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(file_.get(), bytes)) throw_errno("cannot write " + path_);
}

void AtomicFile::finish() {
  const bool has_name = !is_nameless_ || linkat(AT_FDCWD, link_to(file_).c_str(), AT_FDCWD,
                                                temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!has_name || !file_.close() || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw_errno("cannot write " + path_);
  }
  temporary_.clear();
}

}  // namespace contprof
