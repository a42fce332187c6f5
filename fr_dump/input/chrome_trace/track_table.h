// A trace's pids and tids, which can be any text, and the processes and threads they stand for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/string_map.h"
#include "dump/events.h"
#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::chrome_trace {

class TrackTable {
 public:
  // A pid with ops or CUDA calls is a process. Others, such as a GPU's, belong to one.
  enum class Use : std::uint8_t { kProcess, kOther, kGpuRange, kNoThread };

  struct Place {
    std::uint32_t process = 0;
    std::uint32_t thread = 0;  // counts from 0 through all processes
    std::uint32_t tid = 0;
    std::string side;  // in fr-dump's own trace, the kind of side track, such as "steps"
  };
  struct Layout {
    std::vector<RecordingInfo> processes;  // with a pid, a program and threads
    std::vector<Place> places;             // by track
  };

  std::uint32_t track_of(const Value& pid, const Value& tid, Use use);
  void name_process(const Value& pid, std::string name);
  void name_thread(const Value& pid, const Value& tid, std::string name);
  // A track of sampled stacks says whose they are.
  void set_sampled_thread(std::uint32_t track, std::uint32_t tid) { tracks_[track].sampled = tid; }

  // `own_pids` are the processes of a trace that fr-dump wrote, and empty for any other.
  Layout lay_out(const std::vector<std::uint32_t>& own_pids);

 private:
  struct Pid {
    std::string text;
    std::string name;
    std::optional<std::uint32_t> process;
  };
  struct Track {
    std::uint32_t pid;
    std::string tid;
    Use use;
    std::uint32_t latest_process;  // when it first came
    std::optional<std::uint32_t> sampled;
  };
  struct ThreadName {
    std::string name;
    std::size_t order;
  };

  std::uint32_t pid_named(const std::string& text);
  void make_process(std::uint32_t pid);

  std::string name_of(const Track& track) const;
  std::vector<Track> without_side_tracks(std::vector<Place>& places);

  std::vector<Pid> pids_;
  StringMap<std::uint32_t> pid_indices_;
  std::vector<std::uint32_t> process_pids_;
  std::uint32_t latest_process_ = 0;
  std::vector<Track> tracks_;
  StringMap<std::uint32_t> track_indices_;
  StringMap<ThreadName> thread_names_;
  // Events go back and forth between a few tracks, which are found by their text as it is.
  struct Recent {
    std::string pid;
    std::string tid;
    Use use;
    std::uint32_t track;
  };
  std::vector<Recent> recent_;
};

}  // namespace contprof::chrome_trace
