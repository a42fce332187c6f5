#include "fr_dump/input/discovery.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/environment.h"
#include "dump/dump_folder.h"
#include "dump/stream/file_name.h"
#include "fr_dump/cli/ranks.h"
#include "fr_dump/input/incident_files.h"
#include "fr_dump/input/is_trace.h"

namespace contprof::cli {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_in(const std::string& folder, bool prefers_stream) {
  const std::vector<DumpFile> dumps = list_dumps(folder);
  std::vector<std::string> stream;
  for_each_stream_file(folder, [&](const std::string& path, auto&) { stream.push_back(path); });
  if (!stream.empty() && (prefers_stream || dumps.empty())) return stream;
  if (auto of_job = files_of_job(folder); !of_job.empty()) return of_job;
  if (dumps.empty()) {
    if (auto traces = traces_in(folder); !traces.empty()) return traces;
    throw NothingInFolder("there are no dumps in " + folder +
                          ", and no traces; name a file or its folder, or set CONTPROF_DUMP_DIR");
  }
  std::vector<std::string> paths = rest_of_incident(dumps.back().path);
  paths.insert(std::ranges::lower_bound(paths, dumps.back().path), dumps.back().path);
  return paths;
}

}  // namespace

std::string default_dump_folder() {
  const std::string configured = folder_from_environment("CONTPROF_DUMP_DIR");
  return configured.empty() ? std::string(kDefaultDumpFolder) : configured;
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

}  // namespace contprof::cli
