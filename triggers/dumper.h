#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "dump/recording.h"
#include "recorder/background.h"
#include "recorder/ring/ring.h"
#include "recorder/source.h"
#include "triggers/incidents.h"

namespace contprof {

struct DumpSettings {
  std::string folder;
  std::uint64_t max_bytes = 0;
  mode_t mode = 0;
};

struct DumpRequest {
  std::string kind;
  std::string reason{};
  Ticks time = 0;
  std::optional<Incident> incident{};
  std::shared_ptr<EventSink> observer{};  // also gets the dump's events
};

// The dump's path. Empty if there is none, and then stderr has said why.
using DumpResult = std::shared_future<std::string>;

struct DumpCounts {
  std::uint64_t written = 0;
  std::uint64_t failed = 0;
  std::uint64_t deleted = 0;
  std::string last_path;
};

// The dump thread. It writes one dump at a time, and never needs the GIL.
class Dumper {
 public:
  Dumper(Ring& ring, std::vector<Source*> sources, DumpSettings settings);

  DumpResult submit(DumpRequest request);
  // Writes what has been submitted, then stops. See BackgroundThread::stop_by.
  bool finish_by(Ticks deadline);
  DumpCounts counts() const;

 private:
  struct Job {
    DumpRequest request;
    std::promise<std::string> result;
  };

  void run();
  void carry_out(Job& job);
  std::string write(const DumpRequest& request);

  Ring& ring_;
  std::vector<Source*> sources_;
  DumpSettings settings_;
  std::string last_failure_;
  std::int64_t last_name_ns_ = 0;

  mutable std::mutex mutex_;  // guards the three below
  std::deque<Job> jobs_;
  bool closed_ = false;
  DumpCounts counts_;

  BackgroundThread thread_;
};

}  // namespace contprof
