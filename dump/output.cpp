#include "dump/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "recorder/text.h"

namespace contprof {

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
                 random_suffix() + ".tmp"),
      file_(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
  if (!file_) throw_errno("cannot write " + path_);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(file_.get(), bytes)) throw_errno("cannot write " + path_);
}

void AtomicFile::finish() {
  if (!file_.close() || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw_errno("cannot write " + path_);
  }
  temporary_.clear();
}

}  // namespace contprof
