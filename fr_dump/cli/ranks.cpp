#include "fr_dump/cli/ranks.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "dump/dump_folder.h"
#include "dump/stream/file_name.h"
#include "fr_dump/cli/arguments.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/input/frd/reader.h"
#include "fr_dump/input/is_trace.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/output/timeline/chrome.h"

namespace contprof::cli {
namespace {

namespace fs = std::filesystem;

// Enough for a folder per host, and for torchrun's RUN/ATTEMPT/RANK/stderr.log.
constexpr int kDeepestFolder = 4;

bool is_stream_file(const std::string& path) {
  return StreamFileName::parse(std::string(base_name(path))).has_value();
}

bool is_named_as_dump(const std::string& path) {
  return path.ends_with(".frd") && !is_stream_file(path);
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

std::optional<RecordingInfo> header_if_readable(const std::string& path) {
  try {
    return frd::read_header(path);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace

// A log may be a pipe, from which nothing must be taken.
bool is_dump(const std::string& path) {
  std::error_code error;
  if (path.ends_with(".frd") || frd::file_of(path) != path) return true;
  if (path == "-" || !fs::is_regular_file(path, error)) return false;
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string magic(4, '\0');
  return read(file.get(), magic.data(), magic.size()) == 4 && magic == "\x04\x22\x4d\x18";
}

bool is_whole_dump(const std::string& path) { return is_dump(path) && !is_stream_file(path); }

bool names_a_folder(const std::string& input) {
  std::error_code error;
  return input != "-" && fs::is_directory(input, error);
}

std::vector<std::string> add_inputs(Inquiry& inquiry, const std::vector<std::string>& inputs) {
  std::vector<std::string> all;
  std::set<fs::path> seen;
  std::error_code error;
  for (const std::string& input : inputs) {
    const bool is_folder = names_a_folder(input);
    if (!is_folder && (is_dump(input) ? is_stream_file(input) : is_trace(input))) continue;
    std::vector<std::string> paths = is_folder ? files_under(input) : std::vector{input};
    if (is_folder) std::erase_if(paths, is_stream_file);
    if (is_folder && std::ranges::any_of(paths, is_named_as_dump)) {
      std::erase_if(paths, std::not_fn(is_named_as_dump));
    } else if (is_folder) {
      std::erase_if(paths, is_trace);
    }
    for (const std::string& path : paths) {
      if (!seen.insert(fs::weakly_canonical(path, error)).second && !error) continue;
      all.push_back(path);
      try {
        is_dump(path) ? inquiry.add_dump(path) : inquiry.add_log(path);
      } catch (const std::runtime_error& cause) {
        if (!is_folder) throw;
        inquiry.warn(cause.what());
      }
    }
  }
  return all;
}

std::string nothing_to_explain(const std::vector<std::string>& inputs) {
  const std::string where = inputs.size() > 1       ? "these " + counted(inputs.size(), "input")
                            : inputs.front() == "-" ? "stdin"
                                                    : inputs.front();
  return "there is no dump, and no log line with a whole contprof_digest, in " + where +
         "; give the job's dump folder, or its ranks' stderr";
}

std::vector<std::string> files_of_job(const std::string& folder, const Explanation* known) {
  const std::vector<DumpFile> on_top = list_dumps(folder);
  std::optional<RecordingInfo> newest;
  if (!on_top.empty()) newest = header_if_readable(on_top.back().path);
  bool is_of_a_job = !newest;
  Inquiry inquiry;
  std::multimap<std::string, std::string> helpers;  // by incident
  // Only a job's folder is worth searching.
  const int depth = newest && !is_distributed(*newest) ? 0 : kDeepestFolder;
  for (const std::string& path : files_under(folder, depth)) {
    const auto info = is_named_as_dump(path) ? header_if_readable(path) : std::nullopt;
    if (!info) continue;
    if (is_distributed(*info)) {
      inquiry.add_dump(path);
      is_of_a_job = is_of_a_job || info->job == newest->job ||
                    info->trigger.incident == newest->trigger.incident;
    } else if (!info->trigger.incident.empty()) {
      helpers.emplace(info->trigger.incident, path);
    }
  }
  if (!is_of_a_job || !inquiry.has_ranks()) return {};
  const Explanation explanation = known != nullptr ? *known : inquiry.explain();
  std::vector<std::string> paths;
  for (const Origin& origin : explanation.used) paths.push_back(origin.file);
  paths.insert(paths.end(), explanation.namesakes.begin(), explanation.namesakes.end());
  for (auto [at, end] = helpers.equal_range(explanation.incident); at != end; ++at) {
    paths.push_back(at->second);
  }
  return paths;
}

std::optional<Explanation> explanation_of(std::span<Process> processes) {
  const auto is_rank = [](const Process& one) {
    return is_distributed(one.info()) && !one.extent();
  };
  if (std::ranges::count_if(processes, is_rank) < 2) return std::nullopt;
  Inquiry inquiry;
  for (Process& process : processes) inquiry.add_process(process);
  return inquiry.explain();
}

std::vector<std::string> write_per_rank(std::span<Process> processes, const std::string& folder) {
  std::map<std::uint32_t, Process*> by_rank;
  for (Process& process : processes) {
    if (process.info().rank) by_rank.try_emplace(process.info().rank->rank, &process);
  }
  if (by_rank.empty())
    throw UsageError("these dumps have no ranks; give --to chrome without --per-rank");
  if (const std::optional<Explanation> explanation = explanation_of(processes)) {
    for (const Origin& origin : explanation->used) {
      by_rank[origin.rank] = &*std::ranges::find(processes, origin.file, &Process::path);
    }
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot make the folder " + folder);
  const JobClock clock(processes);
  std::set<fs::path> written;
  for (const auto& [rank, process] : by_rank) {
    const fs::path path = fs::path(folder) / fmt::format("rank-{}.json.gz", rank);
    const auto output = open_output(path, {process->path()});
    write_chrome_of_one(clock, *process, *output);
    output->finish();
    written.insert(path);
  }
  std::vector<std::string> notes;
  if (by_rank.size() != processes.size()) {
    notes.push_back("left out " + counted(processes.size() - by_rank.size(), "dump") +
                    " of helpers, or of a rank that has another");
  }
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    const fs::path extension = file.path().extension();
    if (written.contains(file.path()) || (extension != ".json" && extension != ".gz")) continue;
    notes.push_back("warning: " + folder +
                    " has other traces too, which HolisticTraceAnalysis would take for ranks");
    break;
  }
  return notes;
}

}  // namespace contprof::cli
