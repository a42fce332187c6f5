#include "recorder/ring/ring.h"

#include <unistd.h>

#include "base/process.h"
#include "base/text.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/thread_names.h"
#include "recorder/ring/writer.h"

namespace contprof {

Ring::Ring(const RingConfig& config)
    : segment_(config.segment),
      view_(segment_.data(), Geometry::for_size(segment_.size())),
      governor_(view_, config.window),
      open_(view_),
      names_{NameTable(view_, Vocabulary::kOps), NameTable(view_, Vocabulary::kLabels),
             NameTable(view_, Vocabulary::kCode), NameTable(view_, Vocabulary::kDevice)} {
  for (std::uint32_t slot = 0; slot < view_.geometry().slot_count; ++slot) {
    writers_.push_back(std::make_unique<Writer>(*this, slot));
  }
  Header& header = view_.header();
  header.version = kRingVersion;
  header.pid = static_cast<std::uint32_t>(getpid());
  header.geometry = view_.geometry();
  gethostname(header.host.data(), header.host.size() - 1);
  cut_utf8(config.program, header.program.size() - 1)
      .copy(header.program.data(), header.program.size());
  header.window = config.window;
  header.first_sync = sync_clocks();
  header.ticks_per_cycle = detail::ticks_per_cycle;
  header.latest_sync.try_store(header.first_sync);
  ControlBlock& control_block = view_.control_block();
  control_block.ring_id = random_id();
  control_block.pid_namespace = pid_namespace();
  control_block.process_started_at = process_status(getpid()).value_or(ProcessStatus{}).started_at;
  control_block.job =
      FixedText<120>::of(config.job.empty() ? id_text(control_block.ring_id) : config.job);
  std::atomic_thread_fence(std::memory_order_release);
  header.magic = kRingMagic;
}

Ring::~Ring() = default;

Writer* Ring::take_writer() {
  // Ownership is decided in private memory, which Segment::release() does not wipe.
  if (slots_taken_.load(std::memory_order_relaxed) >= writers_.size()) return nullptr;
  for (std::uint32_t slot = 0; slot < writers_.size(); ++slot) {
    Writer& writer = *writers_[slot];
    if (!writer.try_adopt()) continue;
    slots_taken_.fetch_add(1, std::memory_order_relaxed);
    auto& ever_used = view_.header().slots_ever_used;
    std::uint32_t seen = ever_used.load(std::memory_order_relaxed);
    while (seen <= slot && !ever_used.compare_exchange_weak(seen, slot + 1)) {
    }
    name_this_thread_by_default(view_);
    return &writer;
  }
  return nullptr;
}

void Ring::give_back(Writer& writer) {
  slots_taken_.fetch_sub(1, std::memory_order_relaxed);
  writer.disown();
}

void Ring::maintain() {
  view_.header().latest_sync.try_store(sync_clocks());
  governor_.relax();
}

}  // namespace contprof
