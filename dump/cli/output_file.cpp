#include "dump/cli/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <filesystem>

#include "dump/cli/arguments.h"
#include "dump/export/gzip_output.h"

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

std::unique_ptr<Output> open_file(const std::string& name, const std::vector<std::string>& inputs) {
  std::error_code error;
  for (const std::string& input : inputs) {
    if (!fs::equivalent(name, input, error)) continue;
    throw UsageError("the output would replace the input, " + input + "; give -o another name");
  }
  // Renaming over /dev/null or a pipe would replace it.
  if (fs::exists(name, error) && !fs::is_regular_file(name, error)) {
    return std::make_unique<StreamOutput>(FileDescriptor(open(name.c_str(), O_WRONLY)), name);
  }
  auto file = std::make_unique<AtomicFile>(behind_links(name), 0666);
  file->temporary_path().copy(unfinished_path.data(), unfinished_path.size() - 1);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, remove_unfinished_and_die) == SIG_IGN) {
      static_cast<void>(std::signal(signal, SIG_IGN));
    }
  }
  return file;
}

}  // namespace

std::unique_ptr<Output> open_output(const std::string& name,
                                    const std::vector<std::string>& inputs) {
  if (name.empty() || name == "-") {
    return std::make_unique<StreamOutput>(FileDescriptor(dup(STDOUT_FILENO)), "stdout");
  }
  std::unique_ptr<Output> output = open_file(name, inputs);
  return name.ends_with(".gz") ? gzipped(std::move(output)) : std::move(output);
}

}  // namespace contprof::cli
