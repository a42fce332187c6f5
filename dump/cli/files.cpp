#include "dump/cli/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "dump/cli/arguments.h"
#include "dump/cli/ranks.h"
#include "dump/dump_folder.h"
#include "dump/export/gzip_output.h"
#include "dump/incident_files.h"
#include "dump/stream/file_name.h"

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

std::vector<std::string> files_in(const std::string& folder, bool prefers_stream) {
  const std::vector<DumpFile> dumps = list_dumps(folder);
  std::vector<std::string> stream;
  for_each_stream_file(folder, [&](const std::string& path, auto&) { stream.push_back(path); });
  if (!stream.empty() && (prefers_stream || dumps.empty())) return stream;
  if (auto of_job = files_of_job(folder); !of_job.empty()) return of_job;
  if (dumps.empty()) {
    throw std::runtime_error("there are no dumps in " + folder +
                             "; name a dump or its folder, or set CONTPROF_DUMP_DIR");
  }
  std::vector<std::string> paths = rest_of_incident(dumps.back().path);
  paths.insert(std::ranges::lower_bound(paths, dumps.back().path), dumps.back().path);
  return paths;
}

}  // namespace

std::string default_dump_folder() {
  const char* configured = std::getenv("CONTPROF_DUMP_DIR");
  return configured != nullptr && *configured != 0 ? configured : std::string(kDefaultDumpFolder);
}

std::vector<std::string> resolve_inputs(std::vector<std::string> inputs, bool prefers_stream) {
  if (inputs.empty()) inputs.emplace_back();
  std::vector<std::string> paths;
  std::set<fs::path> seen;
  std::error_code error;
  for (const std::string& input : inputs) {
    const bool is_file = !input.empty() && !fs::is_directory(input, error);
    for (const std::string& path :
         is_file ? std::vector{input}
                 : files_in(input.empty() ? default_dump_folder() : input, prefers_stream)) {
      if (seen.insert(fs::weakly_canonical(path, error)).second || error) paths.push_back(path);
    }
  }
  return paths;
}

std::unique_ptr<Output> open_output(const std::string& name,
                                    const std::vector<std::string>& inputs) {
  if (name.empty() || name == "-") {
    return std::make_unique<StreamOutput>(FileDescriptor(dup(STDOUT_FILENO)), "stdout");
  }
  std::unique_ptr<Output> output = open_file(name, inputs);
  return name.ends_with(".gz") ? gzipped(std::move(output)) : std::move(output);
}

}  // namespace contprof::cli
