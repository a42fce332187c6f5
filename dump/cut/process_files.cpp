#include "dump/cut/process_files.h"

#include <algorithm>
#include <filesystem>

#include "dump/cut/extent_text.h"
#include "dump/import/importer.h"
#include "dump/import/is_trace.h"
#include "recorder/text.h"

namespace contprof {
namespace {

// An event is in the file of the round in which it reached the ring. Samples and GPU work get
// there up to this long after they begin.
constexpr std::int64_t kLatenessNs = 2'000'000'000;
constexpr std::int64_t kNameRoundingNs = 1'000'000;

std::string folder_of(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  return folder.empty() ? "." : folder;
}

std::unique_ptr<StoredSource> open_whole_or_cut(const StoredFile& file,
                                                const std::optional<Period>& range) {
  if (!range) {
    auto reader = frd::open_dump(file.path, file.bytes);
    if (!reader->checkpoint()) return reader;
  }
  return std::make_unique<Cut>(std::vector{file}, range.value_or(kAllTime));
}

StoredFile as_it_is_now(const std::string& path) {
  std::error_code error;  // then the size is the largest there is, and opening it says why
  return {path, std::filesystem::file_size(path, error)};
}

}  // namespace

ProcessFiles::ProcessFiles(const std::vector<std::string>& paths) {
  std::vector<std::string> traces;
  for (const std::string& path : paths) {
    if (const auto name = StreamFileName::parse(std::string(base_name(path)))) {
      streams_[name->id].lanes[index_of(name->lane)].push_back({path, *name});
    } else {
      (goes_to_importer(path) ? traces : dumps_).push_back(path);
    }
  }
  import_traces(traces);
  for (auto& [id, stream] : streams_) {
    const auto number = [](const NamedFile& file) { return file.name.number; };
    for (std::vector<NamedFile>& files : stream.lanes) {
      std::ranges::stable_sort(files, {}, number);
      const auto is_copy = [&](const NamedFile& a, const NamedFile& b) {
        return number(a) == number(b);
      };
      files.erase(std::unique(files.begin(), files.end(), is_copy), files.end());
    }
  }
}

void ProcessFiles::import_traces(const std::vector<std::string>& paths) {
  kineto::Importer importer;
  for (const std::string& path : paths) {
    const bool may_be_left_out = paths.size() > 1 && is_trace(path);
    try {
      for (auto& process : importer.import_file(path))
        traces_.push_back({path, std::move(process)});
    } catch (const kineto::BadTrace& error) {
      if (!may_be_left_out || (traces_.empty() && &path == &paths.back())) throw;
      warnings_.emplace_back(error.what());
    }
  }
}

std::int64_t ProcessFiles::Stream::begin_ns() const {
  std::int64_t begin = kAllTime.end_ns;
  for (const std::vector<NamedFile>& files : lanes) {
    if (!files.empty()) begin = std::min(begin, files.front().name.begin_ns);
  }
  return begin;
}

// The overview is written first, so it tells, and its files are the quickest to read.
std::optional<std::int64_t> ProcessFiles::Stream::end_ns() const {
  const auto& [overview, detail] = lanes;
  const bool lacks_overview =
      overview.empty() ||
      (!detail.empty() && detail.back().name.begin_ns > overview.back().name.begin_ns);
  std::optional<std::int64_t> end;
  for (const std::vector<NamedFile>& files : lanes) {
    for (auto file = files.rbegin(); file != files.rend(); ++file) {
      try {
        end = std::max(end.value_or(0), frd::open_dump(file->path)->info().end_ns);
        break;
      } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a Cut will warn
      }
    }
    if (end && (!lacks_overview || detail.empty() || *end >= detail.back().name.begin_ns)) break;
  }
  return end;
}

std::vector<StoredFile> ProcessFiles::Stream::files_for(Period range) const {
  std::vector<StoredFile> chosen;
  // Detail first: it is deleted first, and sizes taken in this order never put it ahead.
  for (const Lane lane : {Lane::kDetail, Lane::kOverview}) {
    const std::vector<NamedFile>& files = lanes[index_of(lane)];
    for (auto file = files.begin(); file != files.end(); ++file) {
      if (file->name.begin_ns - kLatenessNs > range.end_ns) break;
      // Its events end before the first round that it has no share in.
      const auto next = std::next(file);
      const auto after = std::find_if(next, files.end(), [&next](const NamedFile& later) {
        return !later.name.continues || later.name.begin_ns != next->name.begin_ns;
      });
      if (after != files.end() && after->name.begin_ns + kNameRoundingNs < range.begin_ns) continue;
      const StoredFile stored = as_it_is_now(file->path);
      if (stored.bytes != 0) chosen.push_back(stored);  // else it is just being made
    }
  }
  return chosen;
}

DataTimes ProcessFiles::times() const {
  DataTimes times{{kAllTime.end_ns, 0}};
  std::optional<std::int64_t> trigger_ns;
  bool is_from_peer = true;
  for (const std::string& path : dumps_) {
    const auto dump = frd::open_dump(path);
    const Period time = time_of(*dump);
    times.all = {std::min(times.all.begin_ns, time.begin_ns),
                 std::max(times.all.end_ns, time.end_ns)};
    const Trigger& trigger = dump->info().trigger;
    if (!trigger_ns || (is_from_peer && trigger.kind != "peer")) {
      trigger_ns = trigger.time_ns;
      is_from_peer = trigger.kind == "peer";
    }
  }
  for (const auto& [path, trace] : traces_) {
    times.all = {std::min(times.all.begin_ns, trace->info.begin_ns),
                 std::max(times.all.end_ns, trace->info.end_ns)};
    const Trigger& trigger = trace->info.trigger;  // a trace of a dump has that dump's
    if (!trigger_ns && trigger.kind != "import") trigger_ns = trigger.time_ns;
  }
  times.end_ns = times.all.end_ns;
  for (auto at = streams_.begin(); at != streams_.end(); ++at) {
    const std::optional<std::int64_t> end = at->second.end_ns();
    if (!end) continue;
    times.all = {std::min(times.all.begin_ns, at->second.begin_ns()),
                 std::max(times.all.end_ns, *end)};
    // If the clock was set back, what came last does not have the latest time.
    const auto next = std::next(at);
    const bool goes_on = next != streams_.end() && next->first.starts_with(at->first.substr(
                                                       0, StreamFileName::kRandomDigits));
    if (!goes_on) times.end_ns = std::max(times.end_ns, *end);
  }
  if (times.all.begin_ns > times.all.end_ns) {
    throw std::runtime_error("none of the stream's files can be read; name one to see why");
  }
  times.trigger_ns = trigger_ns.value_or(times.end_ns);
  return times;
}

std::vector<Process> ProcessFiles::processes(const std::optional<Period>& range) {
  std::vector<Process> processes;
  for (const std::string& path : dumps_) {
    try {
      processes.emplace_back(
          path, [file = as_it_is_now(path), range] { return open_whole_or_cut(file, range); });
    } catch (const NothingInRange&) {
      warnings_.push_back(path + " has nothing in that range");
    }
  }
  add_traces(range.value_or(kAllTime), processes);
  add_streams(range.value_or(kAllTime), processes);
  if (processes.empty()) refuse_empty(range.value_or(kAllTime));
  put_triggering_first(processes);
  return processes;
}

void ProcessFiles::add_traces(Period range, std::vector<Process>& processes) {
  for (const Trace& trace : traces_) {
    if (!trace.process->time().meets(range)) {
      warnings_.push_back(trace.path + " has nothing in that range");
      continue;
    }
    processes.emplace_back(trace.path, [process = trace.process, range] {
      return kineto::open_imported(process, range);
    });
  }
}

void ProcessFiles::add_streams(Period range, std::vector<Process>& processes) {
  std::multimap<std::int64_t, const std::pair<const std::string, Stream>*> by_begin;
  for (const auto& stream : streams_) by_begin.emplace(stream.second.begin_ns(), &stream);
  for (const auto& [begin_ns, entry] : by_begin) {
    const auto& [id, stream] = *entry;
    if (begin_ns > range.end_ns) break;
    // Names do not say when a stream ended.
    const bool may_have_ended = std::ranges::all_of(stream.lanes, [&range](const auto& files) {
      return files.empty() || files.back().name.begin_ns < range.begin_ns;
    });
    if (may_have_ended && stream.end_ns().value_or(range.begin_ns) < range.begin_ns) continue;
    const std::vector<StoredFile> files = stream.files_for(range);
    if (files.empty()) continue;
    const std::string folder = folder_of(files.front().path);
    try {
      processes.emplace_back(files.size() == 1 ? files.front().path : folder,
                             [files, range] { return std::make_unique<Cut>(files, range); });
    } catch (const NothingInRange&) {  // NOLINT(bugprone-empty-catch): another stream may have it
    } catch (const std::runtime_error& error) {
      if (streams_.size() + dumps_.size() + traces_.size() == 1) throw;
      warnings_.emplace_back(error.what());
    }
  }
}

void ProcessFiles::refuse_empty(Period range) const {
  std::string asked = "from " + period_text(range);
  if (range.begin_ns == kAllTime.begin_ns) asked = "until " + exact_time(range.end_ns);
  if (range.end_ns == kAllTime.end_ns) asked = "since " + exact_time(range.begin_ns);
  const Period all = times().all;
  throw std::runtime_error("nothing was recorded " + asked + "; there is data from " +
                           period_text(all) + (all.meets(range) ? ", with gaps" : ""));
}

}  // namespace contprof
