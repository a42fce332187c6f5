#include "fr_dump/cli/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <filesystem>

#include "base/quantities.h"
#include "fr_dump/cli/arguments.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/output/common/exporter.h"

namespace contprof::cli {
namespace {

namespace fs = std::filesystem;

std::array<char, PATH_MAX> unfinished_path{};

void remove_unfinished_and_die(int signal) {
  unlink(unfinished_path.data());
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

// Unlike fs::weakly_canonical, this also follows a link whose target does not exist yet.
fs::path behind_links(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links) {
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

// What goes to a terminal, or down a pipe that may end at one, must not meet a progress bar.
class ShownOutput final : public Output {
 public:
  explicit ShownOutput(std::unique_ptr<Output> output) : output_(std::move(output)) {}

  void write(std::string_view bytes) override {
    end_status();
    output_->write(bytes);
  }

 private:
  std::unique_ptr<Output> output_;
};

std::unique_ptr<Output> open_stream(FileDescriptor file, const std::string& name, bool is_binary,
                                    bool is_stdout_pipe) {
  const bool is_terminal = file && isatty(file.get()) != 0;
  if (is_terminal && is_binary) {
    throw UsageError("this output is binary, and " + name +
                     " is a terminal; give -o a file, or pipe it to a program");
  }
  auto output = std::make_unique<StreamOutput>(std::move(file), name);
  if (!is_terminal && !is_stdout_pipe) return output;
  return std::make_unique<ShownOutput>(std::move(output));
}

std::unique_ptr<Output> open_atomic(const std::string& name) {
  auto file = std::make_unique<AtomicFile>(behind_links(name), 0666);
  file->temporary_path().copy(unfinished_path.data(), unfinished_path.size() - 1);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    if (std::signal(signal, remove_unfinished_and_die) == SIG_IGN) {
      static_cast<void>(std::signal(signal, SIG_IGN));
    }
  }
  return file;
}

}  // namespace

bool names_gzip(const std::string& name) { return normalized(name).ends_with(".gz"); }

void refuse_to_replace(const std::string& name, const std::vector<std::string>& inputs) {
  struct stat output {};
  const int failed =
      names_stdout(name) ? fstat(STDOUT_FILENO, &output) : stat(name.c_str(), &output);
  if (failed != 0 || !S_ISREG(output.st_mode)) return;
  for (const std::string& input : inputs) {
    struct stat status {};
    if (stat(frd::file_of(input).c_str(), &status) != 0) continue;
    if (status.st_dev != output.st_dev || status.st_ino != output.st_ino) continue;
    throw UsageError("the output would replace the input, " + input + "; give -o another name");
  }
}

std::unique_ptr<Output> open_raw_output(const std::string& name,
                                        const std::vector<std::string>& inputs, bool is_binary) {
  refuse_to_replace(name, inputs);
  struct stat status {};
  // Through its name, a file that stdout appends to would be replaced.
  if (names_stdout(name) || name == "/dev/stdout") {
    if (fstat(STDOUT_FILENO, &status) != 0) throw_errno("cannot write stdout");
    return open_stream(FileDescriptor(dup(STDOUT_FILENO)), "stdout", is_binary,
                       S_ISFIFO(status.st_mode));
  }
  if (stat(name.c_str(), &status) != 0 || S_ISREG(status.st_mode)) return open_atomic(name);
  // Renaming over /dev/null or a pipe would replace it.
  return open_stream(FileDescriptor(open(name.c_str(), O_WRONLY | O_NOCTTY)), name, is_binary,
                     /*is_stdout_pipe=*/false);
}

std::unique_ptr<Output> open_output(const std::string& name,
                                    const std::vector<std::string>& inputs) {
  std::unique_ptr<Output> output = open_raw_output(name, inputs, names_gzip(name));
  return names_gzip(name) ? gzipped(std::move(output)) : std::move(output);
}

void Spool::write(std::string_view bytes) {
  file_.append(bytes);
  size_ += bytes.size();
}

void Spool::copy_to(Output& output) const {
  constexpr std::uint64_t kPieceBytes = 1 << 20;
  std::string piece;
  for (std::uint64_t done = 0; done < size(); done += piece.size()) {
    piece.resize(std::min(kPieceBytes, size() - done));
    file_.read(done, piece);
    output.write(piece);
  }
}

Page page_for(const std::string& name) {
  return Page(names_stdout(name) && takes_colour(STDOUT_FILENO));
}

}  // namespace contprof::cli
