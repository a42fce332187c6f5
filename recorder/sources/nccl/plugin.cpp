#include "recorder/sources/nccl/plugin.h"

#include <atomic>
#include <bit>
#include <memory>

#include "recorder/sources/nccl/communicator.h"
#include "recorder/sources/nccl/plugin_source.h"

namespace contprof::nccl {
namespace {

constexpr std::size_t kMostCommunicators = 1024;

// Made on demand, then reused and never freed.
constinit std::array<std::atomic<Communicator*>, kMostCommunicators> communicators{};

// What NCCL holds in place of a pointer, for a communicator, a call or a channel.
struct Handle {
  std::uint64_t is_channel : 1;
  std::uint64_t slot : 10;
  std::uint64_t ticket : 53;

  static Handle from(void* pointer) { return std::bit_cast<Handle>(pointer); }
  void* pointer() const { return ticket != 0 ? std::bit_cast<void*>(*this) : nullptr; }
  Communicator* communicator() const { return ticket != 0 ? communicators[slot].load() : nullptr; }
};

Handle open_communicator(const Membership& membership) {
  for (std::size_t slot = 0; slot < kMostCommunicators; ++slot) {
    if (communicators[slot].load() == nullptr) {
      Communicator* none = nullptr;
      auto* made = new Communicator;
      if (!communicators[slot].compare_exchange_strong(none, made)) delete made;
    }
    if (const auto ticket = communicators[slot].load()->open(membership)) return {0, slot, ticket};
  }
  return {};
}

}  // namespace

// The mask is one for all communicators. It is never cleared: a graph keeps the one that it was
// captured with, and calls that one rank did not see would put its numbers out of step.
int init(void** context, std::uint64_t hash, int* mask, const char* /*name*/, int /*nodes*/,
         int ranks, int rank, void* /*logger*/) noexcept {
  *context = nullptr;
  try {
    const std::atomic_ref wanted_events(*mask);
    if (PluginSource::accepts_communicator()) {
      wanted_events.store(kCollectiveEvent | kPointToPointEvent | kKernelChannelEvent |
                          kCollectiveApiEvent | kPointToPointApiEvent | kCopyEngineEvent);
    }
    if ((wanted_events.load() & kKernelChannelEvent) != 0) {
      *context = open_communicator({hash, ranks, rank}).pointer();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its calls count as missed
  }
  return 0;
}

// NCCL also sends the ancestors of what was asked for. Of a proxy's events, which may bring
// another process's context and parent, only the type is read.
int start_event(void* context, void** handle, Description* description) noexcept {
  const std::uint64_t type = description->type;
  Handle started{};
  if (type == kKernelChannelEvent) {
    started = Handle::from(description->parent);
    started.is_channel = 1;
  } else if (type == kCollectiveEvent || type == kPointToPointEvent) {
    started = Handle::from(context);
    if (Communicator* communicator = started.communicator()) {
      started.ticket = type == kCollectiveEvent
                           ? communicator->begin(started.ticket, description->collective)
                           : communicator->begin(started.ticket, description->point_to_point);
    } else {
      count_loss(Loss::kCollectiveMissed);
    }
  } else if ((type == kCollectiveApiEvent && description->collective_api.is_captured) ||
             (type == kPointToPointApiEvent && description->point_to_point_api.is_captured)) {
    const Handle owner = Handle::from(context);
    if (Communicator* communicator = owner.communicator()) communicator->note_capture(owner.ticket);
  } else if (type == kCopyEngineEvent) {
    count_loss(Loss::kCollectiveMissed);  // it runs no kernel, so nothing tells of its end
  }
  *handle = started.pointer();
  return 0;
}

int stop_event(void* handle) noexcept {
  const Handle stopped = Handle::from(handle);
  if (Communicator* communicator = stopped.communicator()) {
    stopped.is_channel != 0 ? communicator->finish_channel(stopped.ticket)
                            : communicator->note_launched();
  }
  return 0;
}

int finalize(void* context) noexcept {
  const Handle closed = Handle::from(context);
  if (Communicator* communicator = closed.communicator()) communicator->close(closed.ticket);
  return 0;
}

void abandon_communicators_after_fork() {
  for (auto& communicator : communicators) communicator.store(nullptr);
}

}  // namespace contprof::nccl
