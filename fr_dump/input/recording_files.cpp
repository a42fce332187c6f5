#include "fr_dump/input/recording_files.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/importer.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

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

}  // namespace

RecordingFiles::RecordingFiles(const std::vector<std::string>& paths) {
  std::vector<std::string> traces;
  for (const std::string& path : paths) {
    const InputKind kind = kind_of(path);
    if (kind == InputKind::kStreamFile) {
      const StreamFileName name = StreamFileName::parse(std::string(base_name(path))).value();
      streams_[name.id].files.add(path, name);
    } else if (kind == InputKind::kDump) {
      dumps_.push_back({path, {}});
    } else if (kind == InputKind::kTorchDump || kind == InputKind::kGpuSnapshot) {
      throw std::runtime_error(only_explain_reads(path));
    } else {
      traces.push_back(path);  // the importer reads it, or says why it cannot
    }
  }
  import_traces(traces);
  for (auto& [id, stream] : streams_) stream.files.normalize();
  if (dumps_.size() + streams_.size() + traces_.size() > 1) set_clock();
}

void RecordingFiles::set_clock() {
  std::vector<const RecordingInfo*> all;
  const auto note = [&all](const RecordingInfo& header, RecordingInfo& whose) {
    whose.host = header.host;
    whose.pid = header.pid;
    whose.rank = header.rank;
    all.push_back(&whose);
  };
  for (Dump& dump : dumps_) note(frd::read_header(dump.path), dump.whose);
  for (const Trace& trace : traces_) all.push_back(&trace.process->info);
  for (auto& [id, stream] : streams_) {
    if (const auto header = stream.files.header()) note(*header, stream.whose);
  }
  clock_ = JobClock(all);
}

Period RecordingFiles::own_range(const RecordingInfo& whose, Period range) const {
  const Period own = clock_.to_own(whose, range);
  const auto edge = [](std::int64_t ns, std::int64_t own_ns) {
    const bool is_open = ns == kAllTime.begin_ns || ns == kAllTime.end_ns;
    return is_open ? ns : std::clamp(own_ns, kAllTime.begin_ns, kAllTime.end_ns);
  };
  return {edge(range.begin_ns, own.begin_ns), edge(range.end_ns, own.end_ns)};
}

void RecordingFiles::import_traces(const std::vector<std::string>& paths) {
  chrome_trace::Importer importer;
  for (const std::string& path : paths) {
    const bool may_be_left_out = paths.size() > 1 && kind_of(path) == InputKind::kTrace;
    try {
      for (auto& process : importer.import_file(path))
        traces_.push_back({path, std::move(process)});
    } catch (const chrome_trace::BadTrace& error) {
      if (!may_be_left_out || (traces_.empty() && &path == &paths.back())) throw;
      warnings_.emplace_back(error.what());
    }
  }
}

DataTimes RecordingFiles::times() const {
  DataTimes times{{kAllTime.end_ns, 0}};
  const auto take_in = [&](const RecordingInfo& whose, Period own) {
    times.all = times.all.hull(clock_.to_job(whose, own));
  };
  const auto to_job = [this](const RecordingInfo& whose, std::int64_t ns) {
    return clock_.to_job(whose, {ns, ns}).end_ns;
  };
  std::optional<std::int64_t> trigger_ns;
  bool is_from_peer = true;
  for (const auto& [path, whose] : dumps_) {
    const auto dump = frd::open_dump(path);
    take_in(whose, time_in_file(*dump));
    const Trigger& trigger = dump->info().trigger;
    if (!trigger_ns || (is_from_peer && trigger.kind != TriggerKind::kPeer)) {
      trigger_ns = to_job(whose, trigger.time_ns);
      is_from_peer = trigger.kind == TriggerKind::kPeer;
    }
  }
  for (const auto& [path, trace] : traces_) {
    take_in(trace->info, trace->info.time());
    const Trigger& trigger = trace->info.trigger;  // a trace of a dump has that dump's
    if (!trigger_ns && trigger.kind != TriggerKind::kImport)
      trigger_ns = to_job(trace->info, trigger.time_ns);
  }
  times.end_ns = times.all.end_ns;
  for (auto at = streams_.begin(); at != streams_.end(); ++at) {
    const auto& [files, whose] = at->second;
    const std::optional<std::int64_t> end = files.end_ns();
    if (!end) continue;
    take_in(whose, {files.begin_ns(), *end});
    // If the clock was set back, what came last does not have the latest time.
    const auto next = std::next(at);
    const bool goes_on = next != streams_.end() && next->first.starts_with(at->first.substr(
                                                       0, StreamFileName::kRandomDigits));
    if (!goes_on) times.end_ns = std::max(times.end_ns, to_job(whose, *end));
  }
  if (times.all.begin_ns > times.all.end_ns) {
    throw std::runtime_error("none of the stream's files can be read; name one to see why");
  }
  times.trigger_ns = trigger_ns.value_or(times.end_ns);
  return times;
}

std::vector<Recording> RecordingFiles::processes(const std::optional<Period>& range) {
  std::vector<Recording> processes;
  for (const auto& [path, whose] : dumps_) {
    const auto own = range ? std::optional(own_range(whose, *range)) : std::nullopt;
    try {
      processes.emplace_back(path, [file = StoredFile::as_it_is_now(path), own] {
        return open_whole_or_cut(file, own);
      });
    } catch (const NothingInRange&) {
      warnings_.push_back(path + " has nothing in that range");
    }
  }
  add_traces(range.value_or(kAllTime), processes);
  add_streams(range.value_or(kAllTime), processes);
  if (processes.empty()) refuse_empty(range.value_or(kAllTime));
  std::stable_partition(processes.begin(), processes.end(), [](const Recording& one) {
    return one.info().trigger.kind != TriggerKind::kPeer;
  });
  return processes;
}

void RecordingFiles::add_traces(Period range, std::vector<Recording>& processes) {
  for (const Trace& trace : traces_) {
    const Period own = own_range(trace.process->info, range);
    if (!trace.process->info.time().meets(own)) {
      warnings_.push_back(trace.path + " has nothing in that range");
      continue;
    }
    processes.emplace_back(trace.path, [process = trace.process, own] {
      return chrome_trace::open_imported(process, own);
    });
  }
}

void RecordingFiles::add_streams(Period range, std::vector<Recording>& processes) {
  std::multimap<std::int64_t, const Stream*> by_begin;
  for (const auto& [id, stream] : streams_) by_begin.emplace(stream.files.begin_ns(), &stream);
  for (const auto& [begin_ns, stream] : by_begin) {
    const Period own = own_range(stream->whose, range);
    const std::vector<StoredFile> files = stream->files.files_for(own);
    if (files.empty()) continue;
    const std::string folder = folder_of(files.front().path);
    try {
      processes.emplace_back(files.size() == 1 ? files.front().path : folder,
                             [files, own] { return std::make_unique<Cut>(files, own); });
    } catch (const NothingInRange&) {  // NOLINT(bugprone-empty-catch): another stream may have it
    } catch (const std::runtime_error& error) {
      if (streams_.size() + dumps_.size() + traces_.size() == 1) throw;
      warnings_.emplace_back(error.what());
    }
  }
}

void RecordingFiles::refuse_empty(Period range) const {
  std::string asked = "from " + period_text(range);
  if (range.begin_ns == kAllTime.begin_ns) asked = "until " + exact_time(range.end_ns);
  if (range.end_ns == kAllTime.end_ns) asked = "since " + exact_time(range.begin_ns);
  const Period all = times().all;
  throw std::runtime_error("nothing was recorded " + asked + "; there is data from " +
                           period_text(all) + (all.meets(range) ? ", with gaps" : ""));
}

}  // namespace contprof
