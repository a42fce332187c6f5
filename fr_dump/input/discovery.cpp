#include "fr_dump/input/discovery.h"

#include <set>

#include "base/environment.h"
#include "dump/dump_folder.h"
#include "dump/stream/file_name.h"
#include "fr_dump/input/chrome_trace/importer.h"
#include "fr_dump/input/frd/merged.h"

namespace contprof {
namespace {

namespace fs = std::filesystem;

// This is enough for a folder per host, and for torchrun's RUN/ATTEMPT/RANK/stderr.log.
constexpr int kDeepestFolder = 4;

bool is_stream_file(const std::string& path) {
  return StreamFileName::parse(std::string(base_name(path))).has_value();
}

bool is_named_as_dump(const std::string& path) {
  return path.ends_with(".frd") && !is_stream_file(path);
}
bool is_trace(const std::string& path) { return kind_of(path) == InputKind::kTrace; }

std::vector<std::string> files_under(const std::string& folder, int depth = kDeepestFolder) {
  std::vector<std::string> paths;
  std::error_code error;
  constexpr auto kOptions = fs::directory_options::skip_permission_denied |
                            fs::directory_options::follow_directory_symlink;
  for (fs::recursive_directory_iterator at(folder, kOptions, error), end; at != end;
       at.increment(error)) {
    const bool is_hidden = at->path().filename().string().starts_with('.');
    if (is_hidden || at.depth() == depth) at.disable_recursion_pending();
    if (!is_hidden && at->is_regular_file(error)) paths.push_back(at->path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

// Those in the folder or, if it has none, in the folders below it, such as TensorBoard's
// LOGDIR/RUN. They are in order of their names, with rank-2 before rank-10.
std::vector<std::string> traces_in(const std::string& folder) {
  std::vector<std::string> paths = files_under(folder, 0);
  std::erase_if(paths, std::not_fn(is_trace));
  if (paths.empty()) {
    std::set<fs::path> folders;
    for (const std::string& path : files_under(folder, 2)) {
      if (base_name(path).find(".json") == std::string::npos || !is_trace(path)) continue;
      paths.push_back(path);
      folders.insert(fs::path(path).parent_path());
    }
    std::erase_if(paths, [&](const fs::path& path) {
      return folders.contains(path.parent_path().parent_path());
    });
  }
  std::ranges::sort(paths, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

// The dumps of a job's newest trouble: one for each rank, and its helpers'. There are none if what
// is newest in the folder is not of a distributed job. Its ranks, if `known`, save reading them.
std::vector<std::string> files_of_job(const std::string& folder, const RankSet* known) {
  const std::vector<DumpFile> on_top = list_dumps(folder);
  std::optional<RecordingInfo> newest;
  if (!on_top.empty()) newest = frd::header_if_readable(on_top.back().path);
  bool is_of_a_job = !newest;
  JobInputs job;
  std::multimap<std::string, std::string> helpers;  // by incident
  // Only a job's folder is worth searching.
  const int depth = newest && !is_distributed(*newest) ? 0 : kDeepestFolder;
  for (const std::string& path : files_under(folder, depth)) {
    const auto info = is_named_as_dump(path) ? frd::header_if_readable(path) : std::nullopt;
    if (!info) continue;
    if (is_distributed(*info)) {
      job.add_dump(path);
      is_of_a_job = is_of_a_job || info->job == newest->job ||
                    info->trigger.incident == newest->trigger.incident;
    } else if (!info->trigger.incident.empty()) {
      helpers.emplace(info->trigger.incident, path);
    }
  }
  if (!is_of_a_job || !job.has_ranks()) return {};
  const RankSet ranks = known != nullptr ? *known : job.choose();
  std::vector<std::string> paths;
  for (const Origin& origin : ranks.used) paths.push_back(origin.file);
  paths.insert(paths.end(), ranks.namesakes.begin(), ranks.namesakes.end());
  for (auto [at, end] = helpers.equal_range(ranks.incident); at != end; ++at) {
    paths.push_back(at->second);
  }
  return paths;
}

std::vector<std::string> files_in(const std::string& folder, bool prefers_stream) {
  const std::vector<DumpFile> dumps = list_dumps(folder);
  std::vector<std::string> stream;
  for_each_stream_file(folder, [&](const std::string& path, auto&) { stream.push_back(path); });
  if (!stream.empty() && (prefers_stream || dumps.empty())) return stream;
  if (auto of_job = files_of_job(folder, nullptr); !of_job.empty()) return of_job;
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

InputKind kind_of(const std::string& path) {
  constexpr std::string_view kLz4Magic = "\x04\x22\x4d\x18";
  constexpr std::size_t kHeadBytes = 64 << 10;
  if (is_stream_file(path)) return InputKind::kStreamFile;
  std::error_code error;
  const bool is_named = path.ends_with(".frd");
  const bool is_dump =
      fs::is_regular_file(path, error) ? head_of(path, kLz4Magic.size()) == kLz4Magic : is_named;
  if (is_dump || frd::file_of(path) != path) return InputKind::kDump;
  if (chrome_trace::is_head_of_trace(head_of(path, kHeadBytes))) return InputKind::kTrace;
  return is_named ? InputKind::kDump : InputKind::kOther;
}

bool names_a_folder(const std::string& input) {
  std::error_code error;
  return input != "-" && fs::is_directory(input, error);
}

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

std::vector<std::string> rest_of_incident(const std::string& dump) {
  const auto incident_in = [](const std::string& path) {
    return frd::header_if_readable(path).value_or(RecordingInfo()).trigger.incident;
  };
  const std::string incident = incident_in(dump);
  if (incident.empty()) return {};
  const fs::path folder = fs::path(dump).parent_path();
  std::vector<std::string> others;
  std::error_code error;
  for (const DumpFile& file : list_dumps(folder.empty() ? "." : folder)) {
    if (incident_in(file.path) == incident && !fs::equivalent(file.path, dump, error))
      others.push_back(file.path);
  }
  std::sort(others.begin(), others.end());
  return others;
}

std::vector<std::string> add_inputs(JobInputs& job, const std::vector<std::string>& inputs) {
  std::vector<std::string> all;
  std::set<fs::path> seen;
  std::error_code error;
  for (const std::string& input : inputs) {
    const bool is_folder = names_a_folder(input);
    std::vector<std::string> paths = is_folder ? files_under(input) : std::vector{input};
    if (is_folder && std::ranges::any_of(paths, is_named_as_dump)) {
      std::erase_if(paths, std::not_fn(is_named_as_dump));
    }
    for (const std::string& path : paths) {
      const InputKind kind = kind_of(path);
      if (kind == InputKind::kStreamFile || kind == InputKind::kTrace) continue;
      if (!seen.insert(fs::weakly_canonical(path, error)).second && !error) continue;
      all.push_back(path);
      try {
        kind == InputKind::kDump ? job.add_dump(path) : job.add_log(path);
      } catch (const std::runtime_error& cause) {
        if (!is_folder) throw;
        job.warn(cause.what());
      }
    }
  }
  return all;
}

std::vector<std::string> recordings_among(const std::vector<std::string>& inputs, bool has_range,
                                          const RankSet& of_job) {
  if (inputs.size() == 1 && names_a_folder(inputs.front()) && !has_range && !of_job.used.empty()) {
    if (auto paths = files_of_job(inputs.front(), &of_job); !paths.empty()) return paths;
  }
  std::vector<std::string> paths;
  for (const std::string& input : inputs) {
    if (!names_a_folder(input)) {
      if (kind_of(input) != InputKind::kOther) paths.push_back(input);
      continue;
    }
    try {
      const std::vector<std::string> found = resolve_inputs({input}, has_range);
      paths.insert(paths.end(), found.begin(), found.end());
    } catch (const NothingInFolder&) {  // NOLINT(bugprone-empty-catch): it may have logs
    }
  }
  return paths;
}

}  // namespace contprof
