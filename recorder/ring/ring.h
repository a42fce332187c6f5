// A Ring is the segment and what writers share beside it, as the process that writes it sees them.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "recorder/loss.h"
#include "recorder/ring/governor.h"
#include "recorder/ring/layout.h"
#include "recorder/ring/name_table.h"
#include "recorder/ring/notice_queue.h"
#include "recorder/ring/open_table.h"
#include "recorder/ring/sampling_state.h"
#include "recorder/ring/segment.h"

namespace contprof {

class Writer;

struct RingConfig {
  SegmentRequest segment;
  Ticks window = 0;
  std::string program;
  std::string job{};
};

class Ring {
 public:
  explicit Ring(const RingConfig& config);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  const RingView& view() const { return view_; }
  Segment& segment() { return segment_; }
  NameTable& names(Vocabulary vocabulary) { return names_[index_of(vocabulary)]; }
  OpenTable& open() { return open_; }
  Governor& governor() { return governor_; }
  NoticeQueue& notices() { return notices_; }
  SamplingState& sampling() { return sampling_; }

  void count(Loss loss, std::uint64_t amount = 1) {
    view_.header().lost[index_of(loss)].fetch_add(amount, std::memory_order_relaxed);
  }

  // A writer for the calling thread, or null if every slot is taken.
  Writer* take_writer();
  void give_back(Writer& writer);

  // Once the program marks its own steps, optimizer steps no longer do.
  std::atomic<bool>& has_explicit_steps() { return has_explicit_steps_; }
  // kNever while recording is paused, then the time at which it resumed.
  std::atomic<Ticks>& paused_until() { return paused_until_; }
  bool is_paused() const { return paused_until_.load(std::memory_order_relaxed) == kNever; }

  // Upkeep, for a background thread to do about once a second and before a dump.
  void maintain();

 private:
  Segment segment_;
  RingView view_;
  Governor governor_;
  OpenTable open_;  // every op reads this, and the start of the next
  std::array<NameTable, kVocabularyCount> names_;
  NoticeQueue notices_;
  std::vector<std::unique_ptr<Writer>> writers_;  // by slot
  std::atomic<std::uint32_t> slots_taken_{0};
  std::atomic<bool> has_explicit_steps_{false};
  std::atomic<Ticks> paused_until_{0};
  SamplingState sampling_;
};

}  // namespace contprof
