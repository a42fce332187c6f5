#include "fr_dump/input/discovery.h"

#include <map>
#include <set>

#include "base/environment.h"
#include "base/text.h"
#include "dump/dump_folder.h"
#include "dump/stream/file_name.h"
#include "fr_dump/input/chrome_trace/importer.h"
#include "fr_dump/input/common/pickle.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/input/memory/gpu_snapshot.h"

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
bool is_torch_dump(const std::string& path) { return kind_of(path) == InputKind::kTorchDump; }

std::string incident_of_dump(const std::string& path) {
  return frd::header_if_readable(path).value_or(RecordingInfo()).trigger.incident;
}

// The dumps that share a folder and an incident with one of these, and are not among them.
std::vector<std::string> rest_of_incidents(const std::vector<std::string>& dumps) {
  std::map<fs::path, std::set<std::string>> incidents_by_folder;
  std::set<fs::path> given;
  std::error_code error;
  for (const std::string& dump : dumps) {
    given.insert(fs::weakly_canonical(dump, error));
    if (std::string incident = incident_of_dump(dump); !incident.empty())
      incidents_by_folder[fs::path(dump).parent_path()].insert(std::move(incident));
  }
  std::vector<std::string> others;
  for (const auto& [folder, incidents] : incidents_by_folder) {
    for (const DumpFile& file : list_dumps(folder.empty() ? "." : folder)) {
      if (given.insert(fs::weakly_canonical(file.path, error)).second &&
          incidents.contains(incident_of_dump(file.path)))
        others.push_back(file.path);
    }
  }
  std::sort(others.begin(), others.end());
  return others;
}

std::vector<std::string> with_rest_of_incidents(std::vector<std::string> inputs) {
  std::vector<std::string> dumps = inputs;
  std::erase_if(dumps, [](const std::string& input) {
    std::error_code error;
    return !fs::is_regular_file(input, error) || kind_of(input) != InputKind::kDump;
  });
  std::ranges::copy(rest_of_incidents(dumps), std::back_inserter(inputs));
  return inputs;
}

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

// The dumps of a job's newest trouble: one for each rank, then all others of its incident. There
// are none if what is newest in the folder is not of a distributed job. Its ranks, if `known`, save
// reading them.
std::vector<std::string> files_of_job(const std::string& folder, const RankSet* known) {
  const std::vector<DumpFile> on_top = list_dumps(folder);
  std::optional<RecordingInfo> newest;
  if (!on_top.empty()) newest = frd::header_if_readable(on_top.back().path);
  bool is_of_a_job = !newest;
  JobInputs job;
  std::vector<std::pair<std::string, RecordingInfo>> dumps;
  // Only a job's folder is worth searching.
  const bool is_deep = known != nullptr || !newest || is_distributed(*newest);
  for (const std::string& path : files_under(folder, is_deep ? kDeepestFolder : 0)) {
    auto info = is_named_as_dump(path) ? frd::header_if_readable(path) : std::nullopt;
    if (!info) continue;
    if (is_distributed(*info)) {
      job.add_dump(path);
      is_of_a_job = is_of_a_job || info->job == newest->job ||
                    info->trigger.incident == newest->trigger.incident;
    }
    RecordingInfo& kept = dumps.emplace_back(path, RecordingInfo()).second;
    kept.host = info->host;
    kept.pid = info->pid;
    kept.end_ns = info->end_ns;
    kept.trigger = info->trigger;
  }
  if (!is_of_a_job || !job.has_ranks()) return {};
  const RankSet ranks = known != nullptr ? *known : job.choose();
  std::vector<std::string> paths;
  for (const Origin& origin : ranks.used) paths.push_back(origin.file);
  const std::set<std::string> used(paths.begin(), paths.end());
  std::stable_partition(dumps.begin(), dumps.end(),
                        [&used](auto& dump) { return used.contains(dump.first); });
  // A copy of a dump is no further dump.
  std::set<std::tuple<std::string, std::uint32_t, std::int64_t, std::string>> seen;
  for (const auto& [path, info] : dumps) {
    if (info.trigger.incident.empty() || info.trigger.incident != ranks.incident) continue;
    const bool is_new =
        seen.emplace(info.host, info.pid, info.end_ns, info.trigger.kind.name()).second;
    if (is_new && !used.contains(path)) paths.push_back(path);
  }
  return paths;
}

// They are our dumps if there are any. Otherwise torch's dumps come before what may be logs.
std::vector<std::string> files_to_explain(const std::string& folder) {
  std::vector<std::string> paths = files_under(folder);
  if (std::ranges::any_of(paths, is_named_as_dump)) {
    std::erase_if(paths, std::not_fn(is_named_as_dump));
  } else {
    std::stable_partition(paths.begin(), paths.end(), is_torch_dump);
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
    if (std::ranges::any_of(files_under(folder, 1), is_torch_dump))
      throw NothingInFolder(only_explain_reads(folder));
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
  const std::string head = head_of(path, kHeadBytes);
  const std::string text = text_in_head(head);
  if (is_head_of_gpu_snapshot(text)) return InputKind::kGpuSnapshot;
  if (chrome_trace::is_head_of_trace(head)) return InputKind::kTrace;
  if (is_named) return InputKind::kDump;
  if (flight_recorder::is_head_of_dump(text)) return InputKind::kTorchDump;
  if (!begins_like_a_pickle(text)) return InputKind::kOther;
  // One that is named as torch names its dumps must not be passed over without a word.
  return path.back() >= '0' && path.back() <= '9' ? InputKind::kTorchDump : InputKind::kPickle;
}

std::string only_explain_reads(const std::string& input) {
  const bool is_snapshot = !names_a_folder(input) && kind_of(input) == InputKind::kGpuSnapshot;
  return input_name(input) + " holds " +
         (is_snapshot ? "a snapshot of torch's GPU memory" : "what torch's flight recorder wrote") +
         ", which only --explain reads; run fr-dump " + shell_quoted(input) + " --explain";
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
  return rest_of_incidents({dump});
}

std::vector<std::string> files_below(const std::string& folder) {
  // A bucket may have folders for clusters, dates, jobs and hosts.
  return files_under(folder, 2 * kDeepestFolder);
}

std::vector<std::string> add_inputs(JobInputs& job, const std::vector<std::string>& inputs) {
  std::vector<std::string> all;
  std::set<fs::path> seen;
  std::error_code error;
  for (const std::string& input : with_rest_of_incidents(inputs)) {
    const bool is_folder = names_a_folder(input);
    bool has_torch_dumps = false;
    for (const std::string& path : is_folder ? files_to_explain(input) : std::vector{input}) {
      const InputKind kind = kind_of(path);
      if (kind == InputKind::kStreamFile || kind == InputKind::kTrace ||
          kind == InputKind::kGpuSnapshot)
        continue;
      if (is_folder && kind == InputKind::kPickle) continue;
      if (has_torch_dumps && kind == InputKind::kOther) continue;
      if (!seen.insert(fs::weakly_canonical(path, error)).second && !error) continue;
      all.push_back(path);
      try {
        if (kind == InputKind::kDump) {
          job.add_dump(path);
        } else if (kind == InputKind::kOther) {
          job.add_log(path);
        } else {
          job.add_torch_dump(path);
          has_torch_dumps = true;
        }
      } catch (const std::runtime_error& cause) {
        if (!is_folder) throw;
        job.warn(cause.what());
      }
    }
  }
  return all;
}

std::vector<std::string> snapshots_among(const std::vector<std::string>& inputs) {
  std::vector<std::string> paths;
  for (const std::string& input : inputs) {
    for (const std::string& path :
         names_a_folder(input) ? files_to_explain(input) : std::vector{input}) {
      if (!is_named_as_dump(path) && kind_of(path) == InputKind::kGpuSnapshot)
        paths.push_back(path);
    }
  }
  return paths;
}

std::vector<std::string> recordings_among(const std::vector<std::string>& inputs, bool has_range,
                                          const RankSet& of_job) {
  if (inputs.size() == 1 && names_a_folder(inputs.front()) && !has_range && !of_job.used.empty()) {
    if (auto paths = files_of_job(inputs.front(), &of_job); !paths.empty()) return paths;
  }
  std::vector<std::string> paths;
  for (const std::string& input : with_rest_of_incidents(inputs)) {
    if (!names_a_folder(input)) {
      const InputKind kind = kind_of(input);
      if (kind == InputKind::kDump || kind == InputKind::kStreamFile || kind == InputKind::kTrace)
        paths.push_back(input);
      continue;
    }
    try {
      const std::vector<std::string> found = resolve_inputs({input}, has_range);
      paths.insert(paths.end(), found.begin(), found.end());
    } catch (const NothingInFolder&) {  // NOLINT(bugprone-empty-catch): it may have logs
    }
  }
  std::set<fs::path> seen;
  std::erase_if(paths, [&seen](const std::string& path) {
    std::error_code error;
    return !seen.insert(fs::weakly_canonical(path, error)).second && !error;
  });
  return paths;
}

}  // namespace contprof
