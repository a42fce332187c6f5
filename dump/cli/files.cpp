#include "dump/cli/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "dump/cli/arguments.h"
#include "dump/dump_folder.h"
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

std::unique_ptr<Output> open_file(const std::string& name, const std::string& input) {
  std::error_code error;
  if (fs::equivalent(name, input, error)) {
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

std::string resolve_input(const std::string& input) {
  std::error_code error;
  if (!input.empty() && !fs::is_directory(input, error)) return input;
  const char* configured = std::getenv("CONTPROF_DUMP_DIR");
  std::string folder = input;
  if (folder.empty())
    folder = configured != nullptr && *configured != 0 ? configured : kDefaultDumpFolder;
  const std::vector<DumpFile> dumps = list_dumps(folder);
  if (dumps.empty()) {
    throw std::runtime_error("there are no dumps in " + folder +
                             "; name a dump or its folder, or set CONTPROF_DUMP_DIR");
  }
  return dumps.back().path;
}

std::unique_ptr<frd::Reader> open_dump(const std::string& path) {
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw_errno("cannot read " + path);
  if (!S_ISREG(status.st_mode)) {
    throw std::runtime_error("cannot read " + path + ": it is not a regular file; save it to one");
  }
  try {
    return std::make_unique<frd::Reader>(std::move(file));
  } catch (const frd::NewerFormat& error) {
    throw std::runtime_error("cannot read " + path + ": " + error.what());
  } catch (const frd::FormatError& error) {
    throw std::runtime_error(path + " is not a contprof dump (" + error.what() +
                             "); give a .frd file as contprof wrote it");
  }
}

std::unique_ptr<Output> open_output(const std::string& name, const std::string& input) {
  if (name.empty() || name == "-") {
    return std::make_unique<StreamOutput>(FileDescriptor(dup(STDOUT_FILENO)), "stdout");
  }
  std::unique_ptr<Output> output = open_file(name, input);
  return name.ends_with(".gz") ? gzipped(std::move(output)) : std::move(output);
}

}  // namespace contprof::cli
