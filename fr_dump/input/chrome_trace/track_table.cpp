#include "fr_dump/input/chrome_trace/track_table.h"

#include <algorithm>
#include <map>
#include <utility>

#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::chrome_trace {
namespace {

constexpr std::size_t kRecentTracks = 8;
// Linux keeps thread ids below 2^22, and exports number their side tracks from ten million.
constexpr std::uint32_t kFirstMadeUpTid = 9'000'000;
constexpr std::int64_t kFirstExportedSide = 10'000'000;

// So that 7, 7.0 and "7" are one.
std::string id_text(const Value& id) {
  const std::optional<std::int64_t> number = integer_of(id);
  return number ? std::to_string(*number) : label_of(id);
}

std::optional<std::uint32_t> as_id(std::string_view text, std::int64_t limit) {
  const std::int64_t number = plain_integer(text).value_or(-1);
  if (number < 0 || number >= limit) return std::nullopt;
  return static_cast<std::uint32_t>(number);
}

std::string key_of(std::size_t number, const std::string& rest) {
  return std::to_string(number) + " " + rest;
}

void require_room(std::size_t count, std::size_t limit, std::string_view what) {
  if (count < limit) return;
  throw BadTrace("it has more than " + std::to_string(limit) + " " + std::string(what) +
                 ", which is the limit; export a part of it");
}

}  // namespace

std::uint32_t TrackTable::pid_named(const std::string& text) {
  return find_or_make(pid_indices_, text, [&] {
    require_room(pids_.size(), kMostTracks, "pids");
    pids_.push_back({text, {}, {}});
    return static_cast<std::uint32_t>(pids_.size() - 1);
  });
}

void TrackTable::make_process(std::uint32_t pid) {
  if (pids_[pid].process) return;
  require_room(process_pids_.size(), kMostProcesses, "processes");
  pids_[pid].process = static_cast<std::uint32_t>(process_pids_.size());
  process_pids_.push_back(pid);
}

std::uint32_t TrackTable::track_of(const Value& pid, const Value& tid, Use use) {
  for (const Recent& recent : recent_) {
    if (recent.use == use && recent.tid == tid.raw && recent.pid == pid.raw) return recent.track;
  }
  const std::uint32_t index = pid_named(id_text(pid));
  if (use == Use::kProcess) {
    make_process(index);
    const std::uint32_t process = pids_[index].process.value_or(0);
    if (std::exchange(latest_process_, process) != process) recent_.clear();
  }
  std::string thread = use == Use::kNoThread ? "" : id_text(tid);
  const std::string key = key_of(index, key_of(latest_process_, key_of(index_of(use), thread)));
  const std::uint32_t track = find_or_make(track_indices_, key, [&] {
    require_room(tracks_.size(), kMostTracks, "threads");
    tracks_.push_back({index, std::move(thread), use, latest_process_, {}});
    return static_cast<std::uint32_t>(tracks_.size() - 1);
  });
  if (recent_.size() == kRecentTracks) recent_.pop_back();
  recent_.insert(recent_.begin(), {std::string(pid.raw), std::string(tid.raw), use, track});
  return track;
}

void TrackTable::name_process(const Value& pid, std::string name) {
  const std::uint32_t index = pid_named(id_text(pid));
  pids_[index].name = std::move(name);
}

void TrackTable::name_thread(const Value& pid, const Value& tid, std::string name) {
  const std::string key = key_of(pid_named(id_text(pid)), id_text(tid));
  if (!thread_names_.contains(key)) require_room(thread_names_.size(), kMostTracks, "threads");
  thread_names_.try_emplace(key, ThreadName{{}, thread_names_.size()}).first->second.name =
      std::move(name);
}

std::string TrackTable::name_of(const Track& track) const {
  const auto named = thread_names_.find(key_of(track.pid, track.tid));
  return named != thread_names_.end() ? named->second.name : "";
}

// An export names a side track "THREAD: KIND", and lists it after its thread, if that has a track.
std::vector<TrackTable::Track> TrackTable::without_side_tracks(std::vector<Place>& places) {
  std::vector<Track> tracks = tracks_;
  std::map<std::pair<std::uint32_t, std::string>, std::map<std::size_t, std::string>> tids_by_name;
  const auto is_side = [](const std::string& tid) {
    return plain_integer(tid).value_or(0) >= kFirstExportedSide;
  };
  for (const auto& [key, thread] : thread_names_) {
    const std::size_t gap = key.find(' ');
    const std::string tid = key.substr(gap + 1);
    const std::uint32_t pid = as_id(std::string_view(key).substr(0, gap), UINT32_MAX).value_or(0);
    if (!is_side(tid)) tids_by_name[{pid, thread.name}][thread.order] = tid;
  }
  for (const bool takes_samples : {true, false}) {
    for (std::size_t i = 0; i < tracks.size(); ++i) {
      Track& track = tracks[i];
      const auto named = thread_names_.find(key_of(track.pid, track.tid));
      if (track.sampled.has_value() != takes_samples || !is_side(track.tid)) continue;
      if (named == thread_names_.end()) continue;
      const auto [full, order] = named->second;
      const std::size_t colon = std::min(full.rfind(": "), full.size());
      const std::string name = full.substr(0, colon);
      places[i].side = colon < full.size() ? full.substr(colon + 2) : "other";
      std::map<std::size_t, std::string>& tids = tids_by_name[{track.pid, name}];
      if (track.sampled) {
        tids[order] = std::to_string(*track.sampled);
      } else if (tids.empty()) {
        tids[order] = name.starts_with("thread ") ? name.substr(7) : track.tid;
      }
      const auto after = tids.upper_bound(order);
      track.tid = (after != tids.begin() ? std::prev(after) : after)->second;
      thread_names_.try_emplace(key_of(track.pid, track.tid), ThreadName{name, order});
    }
  }
  return tracks;
}

TrackTable::Layout TrackTable::lay_out(const std::vector<std::uint32_t>& own_pids) {
  for (const std::uint32_t pid : own_pids) make_process(pid_named(std::to_string(pid)));
  if (process_pids_.empty()) {
    const auto first = std::ranges::find(tracks_, Use::kOther, &Track::use);
    make_process(first != tracks_.end() ? first->pid : pid_named(""));
  }
  Layout layout;
  StringMap<std::uint32_t> processes_by_name;
  for (const std::uint32_t pid : process_pids_) {
    processes_by_name[pids_[pid].name] = static_cast<std::uint32_t>(layout.processes.size());
    RecordingInfo& info = layout.processes.emplace_back();
    const std::optional<std::uint32_t> number = as_id(pids_[pid].text, INT32_MAX);
    info.pid = number.value_or(kFirstMadeUpTid - 1);
    info.program = !pids_[pid].name.empty() || number ? pids_[pid].name : pids_[pid].text;
  }
  const auto process_of = [&](const Track& track) {
    const Pid& pid = pids_[track.pid];
    const std::size_t of = pid.name.starts_with("GPU ") ? pid.name.find(" of ") : pid.name.npos;
    if (of != pid.name.npos) {
      const auto owner = processes_by_name.find(std::string_view(pid.name).substr(of + 4));
      if (owner != processes_by_name.end()) return owner->second;
    }
    const bool may_be_a_gpu = track.use == Use::kGpuRange || track.use == Use::kNoThread;
    return pid.process && !may_be_a_gpu ? *pid.process : track.latest_process;
  };

  layout.places.resize(tracks_.size());
  const std::vector<Track> tracks = own_pids.empty() ? tracks_ : without_side_tracks(layout.places);
  StringMap<Place> threads;
  std::uint32_t next_tid = kFirstMadeUpTid;
  for (std::size_t i = 0; i < tracks.size(); ++i) {
    const Track& track = tracks[i];
    const std::uint32_t process = layout.places[i].process = process_of(track);
    if (track.use == Use::kNoThread) continue;
    const bool is_gpu = track.use == Use::kGpuRange;
    const std::string key = key_of(process, key_of(is_gpu ? 1 : 0, key_of(track.pid, track.tid)));
    const Place& thread = find_or_make(threads, key, [&] {
      const Pid& pid = pids_[track.pid];
      const bool is_at_home = pid.process == process && !is_gpu;
      const std::optional<std::uint32_t> real =
          is_at_home ? as_id(track.tid, kFirstMadeUpTid) : std::nullopt;
      const std::uint32_t tid = real ? *real : next_tid++;
      std::string name = name_of(track);
      if (name.empty() && !real) name = (plain_integer(track.tid) ? "thread " : "") + track.tid;
      if (is_gpu) name.insert(0, "GPU " + pid.text + " ");
      if (name.empty() && !real) name = "the profiler";
      if (!name.empty()) layout.processes[process].threads[tid] = std::move(name);
      return Place{process, static_cast<std::uint32_t>(threads.size()), tid, {}};
    });
    layout.places[i].thread = thread.thread;
    layout.places[i].tid = thread.tid;
  }
  return layout;
}

}  // namespace contprof::chrome_trace
