// A Streamer copies all that is written to the ring from now on into rotating files. The ring is
// its only buffer, so a slow disk costs events, which are counted, and never memory.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "dump/json.h"
#include "dump/stream/retention.h"
#include "recorder/ring/ring.h"
#include "recorder/source.h"

namespace contprof {

class Streamer {
 public:
  // Does not touch the disk.
  Streamer(std::shared_ptr<Ring> ring, std::vector<Source*> sources, StreamSettings settings);
  Streamer(const Streamer&) = delete;
  Streamer& operator=(const Streamer&) = delete;
  ~Streamer() { finish(); }

  // Writes the rest and ends the files. If the disk is stuck it gives up after a few seconds, and
  // leaves behind a thread that needs nothing of the caller's.
  void finish();
  // One JSON object. From any thread, at any time.
  void add_stats(Json& json) const;

 private:
  class Work;

  std::shared_ptr<Work> work_;
  bool finished_ = false;
};

}  // namespace contprof
