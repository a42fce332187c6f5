#include "recorder/sources/nccl/plugin_source.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <bit>

#include "base/environment.h"
#include "base/file.h"
#include "base/text.h"
#include "recorder/ring/current.h"
#include "recorder/sources/nccl/communicator.h"

namespace contprof::nccl {
namespace {

constexpr const char* kPluginVariable = "NCCL_PROFILER_PLUGIN";
constexpr const char* kDefaultPlugin = "libnccl-profiler.so";

// As of the last start. It outlasts a pause, and passes to a forked child, whose ring may not
// exist until its first call.
constinit std::atomic<bool> offered{false};

// Without loading it. The loader reports no error for a library that it finds but has not loaded.
bool loader_would_find(const char* name) {
  dlerror();
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr) dlclose(library);
  return library != nullptr || dlerror() == nullptr;
}

// NCCL would prefer the variable to any of these.
std::string plugin_set_elsewhere() {
  if (!variable_text(kPluginVariable).empty()) return {};
  const std::string chosen = variable_text("NCCL_CONF_FILE");
  const std::array<std::string, 2> files{
      chosen.empty() ? variable_text("HOME") + "/.nccl.conf" : chosen, "/etc/nccl.conf"};
  for (const std::string& file : files) {
    if (('\n' + read_small_file(file)).find("\nNCCL_PROFILER_PLUGIN=") != std::string::npos) {
      return printable(file) + " sets " + kPluginVariable;
    }
  }
  return loader_would_find(kDefaultPlugin) ? std::string("NCCL is left to ") + kDefaultPlugin : "";
}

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

// Their locks may be held by threads that the child lacks.
void abandon_communicators_after_fork() {
  for (auto& communicator : communicators) communicator.store(nullptr);
}

}  // namespace

PluginSource& PluginSource::instance() {
  static auto* const source = new PluginSource;
  return *source;
}

bool PluginSource::accepts_communicator() { return offered.load() && is_recording(); }

void PluginSource::start() {
  std::string why_not = wanted_ ? plugin_set_elsewhere() : "nccl_plugin=off";
  if (why_not.empty()) why_not = claim_variable(kPluginVariable, "NCCL");
  offered.store(why_not.empty());
  status_.set(why_not.empty() ? "on" : "off: " + why_not);
}

void PluginSource::after_fork() {
  abandon_communicators_after_fork();
  status_.reset_after_fork();
}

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

}  // namespace contprof::nccl
