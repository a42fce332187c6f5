// An Output is a file or a pipe that bytes are written to. Failures throw std::system_error.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "base/file.h"

namespace contprof {

class Output {
 public:
  Output() = default;
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  virtual ~Output() = default;

  virtual void write(std::string_view bytes) = 0;
  virtual void finish() {}
};

// A descriptor that is already open, such as stdout or a pipe.
class StreamOutput final : public Output {
 public:
  StreamOutput(FileDescriptor file, std::string name);
  void write(std::string_view bytes) override;

 private:
  FileDescriptor file_;
  std::string name_;
};

class StringOutput final : public Output {
 public:
  void write(std::string_view bytes) override { text += bytes; }

  std::string text;
};

// A file that appears under its name only once it is complete. Otherwise nothing is left.
class AtomicFile final : public Output {
 public:
  AtomicFile(std::string path, mode_t mode);
  ~AtomicFile() override;

  int descriptor() const { return file_.get(); }
  const std::string& temporary_path() const { return temporary_; }
  void write(std::string_view bytes) override;
  void finish() override;

 private:
  std::string path_;
  std::string temporary_;
  FileDescriptor file_;
  bool is_nameless_ = false;
};

}  // namespace contprof
