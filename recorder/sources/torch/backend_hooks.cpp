#include "recorder/sources/torch/backend_hooks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "recorder/ring/collective.h"
#include "recorder/sources/torch/c10d_abi.h"
#include "recorder/sources/torch/overlay.h"
#include "recorder/sources/torch/stream_watcher.h"

namespace contprof::torch {
namespace {

// A FollowedCall is a recorded call whose work is not yet known to be done. One thread at a time
// uses it. If it is dropped while open, nobody is left to report its end, which is then unknown.
class FollowedCall {
 public:
  FollowedCall(std::shared_ptr<HookedGroup> group, const CollectiveCall& call, int device)
      : group_(std::move(group)), call_(call), device_(device), open_(begin_collective(call)) {}
  FollowedCall(const FollowedCall&) = delete;
  FollowedCall& operator=(const FollowedCall&) = delete;
  ~FollowedCall() { end_collective_unseen(open_); }

  int device() const { return device_; }
  void end(const WorkResult& result) noexcept;
  void cancel() { cancel_collective(std::exchange(open_, {})); }
  void park() { parked_ = park_collective(std::exchange(open_, {})); }
  void resume() { open_ = resume_collective(call_, parked_); }

 private:
  std::shared_ptr<HookedGroup> group_;  // has the text of `call_`
  CollectiveCall call_;
  int device_;  // of its tensors, or -1
  OpenSpan open_;
  ParkedCollective parked_;
};

using FollowedCalls = std::vector<std::shared_ptr<FollowedCall>>;

// The calls end once the GPU has got to where torch's current stream is now.
void follow_stream(FollowedCalls calls) {
  const std::optional<CudaStream> stream = current_stream(calls.front()->device());
  if (!record_hooked_calls.load() || !stream || stream->may_be_capturing()) return;
  StreamWatcher::instance().when_reached(stream->device, stream->handle,
                                         [calls = std::move(calls)] {
                                           for (const auto& call : calls) call->end({});
                                         });
}

// Work that tells of its end only in wait(), as Gloo's sends, receives and composite calls do.
struct AwaitedWork {
  FollowedCalls calls;
  bool is_on_device;  // then wait() may only make the current stream wait
  std::atomic<bool> is_awaited{false};

  ~AwaitedWork() {
    for (const auto& call : calls) call->resume();
  }
};
using WorkOverlay = Overlay<AwaitedWork, kWorkSlots>;

bool hooked_wait(void* self, std::int64_t timeout_ms) {
  WorkOverlay& overlay = WorkOverlay::of(self);
  auto* original = overlay.original<bool(void*, std::int64_t)>(virtual_slots().wait);
  if (overlay.state().is_awaited.exchange(true)) return original(self, timeout_ms);
  FollowedCalls calls = std::exchange(overlay.state().calls, {});
  for (const auto& call : calls) call->resume();
  bool completed = false;
  try {
    completed = original(self, timeout_ms);
  } catch (const std::exception& error) {
    for (const auto& call : calls) call->end(result_of(error));
    throw;
  }
  if (completed && overlay.state().is_on_device) {
    follow_stream(std::move(calls));
  } else {
    for (const auto& call : calls) call->end({!completed, false, {}});
  }
  return completed;
}

void follow_from_wait(void* work, FollowedCalls calls, bool is_on_device) {
  for (const auto& call : calls) call->park();
  const auto customize = [](void** table) {
    table[virtual_slots().wait] = reinterpret_cast<void*>(&hooked_wait);
  };
  WorkOverlay::install(work, customize, std::move(calls), is_on_device);
}

void FollowedCall::end(const WorkResult& result) noexcept {
  const OpenSpan open = std::exchange(open_, {});
  try {
    result.is_timeout ? end_collective_in_timeout(open, result.error)
                      : end_collective(open, result.failed);
  } catch (const std::exception&) {
    end_collective(open, result.failed);
    say_once("a collective failed, and there was no memory to dump it");
  }
}

// `work` is a c10d::Work that the caller has a reference to, or null. Neither keeps one, so
// tensors are freed when they would have been.
void follow_gloo_work(void* work, const std::shared_ptr<FollowedCall>& call) {
  if (work == nullptr || WorkOverlay::is_on(work)) return;
  if (when_gloo_is_done(work, [call](const auto& result) { call->end(result); })) return;
  follow_from_wait(work, {call}, /*is_on_device=*/false);
}

// `is_watched` if one of torch's threads finds out when the device has finished.
void follow_device_work(void* work, bool is_watched, FollowedCalls calls) {
  // From torch 2.8 to 2.15, a synchronous call runs on the current stream and returns no work.
  if (work == nullptr) return follow_stream(std::move(calls));
  if (may_be_capturing(calls.front()->device()) || WorkOverlay::is_on(work)) return;
  const auto end_all = [calls](const auto& result) {
    for (const auto& call : calls) call->end(result);
  };
  if (is_watched && when_result_is_known(work, end_all)) return;
  follow_from_wait(work, std::move(calls), /*is_on_device=*/true);
}

using Word = std::uintptr_t;

struct HookedBackend {
  std::shared_ptr<HookedGroup> group;
  BackendKind kind;
  bool sees_coalescing;  // without that, a call may not have been enqueued when it returns
  bool is_watched;
  // These two need the group's mutex. Coalesced calls share the work that ends their block.
  bool is_coalescing = false;
  FollowedCalls coalesced{};
};
using BackendOverlay = Overlay<HookedBackend, kBackendSlots>;

// Backends build some calls from others, which are not the program's.
constinit thread_local bool is_inside_backend = false;

struct InsideBackend {
  bool was_inside = std::exchange(is_inside_backend, true);
  ~InsideBackend() { is_inside_backend = was_inside; }
};

std::uint64_t& count_of(HookedGroup& group, const CollectiveCall& call) {
  const bool has_peer = call.kind == "send" || call.kind == "recv";
  const std::pair key(has_peer ? call.kind : "", call.peer);
  return group.counts.try_emplace(key, has_peer ? 0 : group.counted_from).first->second;
}

// Null if it is not recorded.
std::shared_ptr<FollowedCall> announce(HookedBackend& backend, const BackendMethod& method,
                                       std::span<const Word> words, CollectiveCall& call) {
  HookedGroup& group = *backend.group;
  call.group = group.name;
  call.kind = method.kind;
  call.backend = backend.kind == BackendKind::kGloo ? "gloo" : "nccl";
  call.counted_from = group.counted_from;
  {
    const std::lock_guard lock(group.mutex);
    const auto peer = static_cast<std::uint32_t>(method.has_peer ? words[1] : -1);
    if (peer < group.ranks.size()) call.peer = group.ranks[peer];
    call.sequence = ++count_of(group, call);
  }
  if (!record_hooked_calls.load(kRelaxed)) return nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* payload = reinterpret_cast<const void*>(words[method.payload_at]);
  const PayloadSize size = size_of(method.payload, payload);
  call.bytes = size.bytes;
  call.dtype = size.dtype;
  return std::make_shared<FollowedCall>(backend.group, call, size.device);
}

// The call is in the ring before `enqueue` can block.
template <typename Enqueue>
std::shared_ptr<FollowedCall> make_call(HookedBackend& backend, const BackendMethod& method,
                                        std::span<const Word> words, const Enqueue& enqueue) {
  CollectiveCall call;
  std::shared_ptr<FollowedCall> followed = announce(backend, method, words, call);
  try {
    const InsideBackend inside;
    enqueue();
  } catch (const std::exception& error) {
    const WorkResult result = result_of(error);
    if (result.is_timeout) {
      if (followed) followed->end(result);
      throw;
    }
    // Its arguments were refused, perhaps on this rank alone, so it takes no number.
    if (followed) followed->cancel();
    const std::lock_guard lock(backend.group->mutex);
    if (std::uint64_t& count = count_of(*backend.group, call); count == call.sequence) --count;
    throw;
  }
  return followed;
}

// A call that nothing takes hold of here ends as unknown.
void follow_work(HookedBackend& backend, void* work, const std::shared_ptr<FollowedCall>& call) {
  if (backend.kind == BackendKind::kGloo) return follow_gloo_work(work, call);
  {
    const std::lock_guard lock(backend.group->mutex);
    if (backend.is_coalescing) return backend.coalesced.push_back(call);
  }
  if (backend.sees_coalescing) follow_device_work(work, backend.is_watched, {call});
}

template <std::size_t index, typename... Words>
Reference hooked_method(void* self, Words... words) {
  BackendOverlay& overlay = BackendOverlay::of(self);
  auto* original = overlay.original<Reference(void*, Words...)>(virtual_slots().methods[index]);
  if (is_inside_backend) return original(self, words...);
  Reference work;
  const auto call = make_call(overlay.state(), kMethods[index], std::array{words...},
                              [&] { work = original(self, words...); });
  if (call) follow_work(overlay.state(), work.target, call);
  return work;
}

void hooked_monitored_barrier(void* self, Word options, Word waits_for_all) {
  static constexpr BackendMethod kMethod{"barrier", {}, "", 2, Payload::kNone, 0};
  BackendOverlay& overlay = BackendOverlay::of(self);
  auto* original = overlay.original<void(void*, Word, Word)>(virtual_slots().monitored_barrier);
  if (is_inside_backend) return original(self, options, waits_for_all);
  const auto call = make_call(overlay.state(), kMethod, std::array{options},
                              [&] { original(self, options, waits_for_all); });
  if (call) call->end({});
}

void hooked_start_coalescing(void* self) {
  BackendOverlay& overlay = BackendOverlay::of(self);
  overlay.original<void(void*)>(virtual_slots().start_coalescing)(self);
  if (is_inside_backend) return;
  const std::lock_guard lock(overlay.state().group->mutex);
  overlay.state().is_coalescing = true;
}

Reference hooked_end_coalescing(void* self) {
  BackendOverlay& overlay = BackendOverlay::of(self);
  HookedBackend& backend = overlay.state();
  FollowedCalls calls;
  if (!is_inside_backend) {
    const std::lock_guard lock(backend.group->mutex);
    backend.is_coalescing = false;
    calls.swap(backend.coalesced);
  }
  const InsideBackend inside;
  const Reference work = overlay.original<Reference(void*)>(virtual_slots().end_coalescing)(self);
  if (!calls.empty()) follow_device_work(work.target, backend.is_watched, std::move(calls));
  return work;
}

template <std::size_t index>
void* address_of_hook() {
  return []<std::size_t... at>(std::index_sequence<at...>) {
    return reinterpret_cast<void*>(&hooked_method<index, decltype(Word{at})...>);
  }
  (std::make_index_sequence<kMethods[index].arguments>());
}

// Blocking waits do away with torch's watchdog.
bool has_watchdog() {
  return std::ranges::none_of(
      std::array{"TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"}, [](const char* name) {
        const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
        return value != nullptr && std::string_view("0nNfF").find(*value) == std::string::npos;
      });
}

}  // namespace

bool is_backend_hooked(const void* backend) { return BackendOverlay::is_on(backend); }

bool can_hook_backend(const void* backend) {
  // All that the overlay copies must lie within the table's library.
  Dl_info first{};
  Dl_info last{};
  void* const* table = virtuals_of(backend);
  return dladdr(static_cast<const void*>(table), &first) != 0 &&
         dladdr(static_cast<const void*>(table + kBackendSlots), &last) != 0 &&
         first.dli_fbase == last.dli_fbase;
}

void hook_backend(void* backend, BackendKind kind, std::shared_ptr<HookedGroup> group) {
  const VirtualSlots& slots = virtual_slots();
  const bool sees_coalescing = slots.start_coalescing != 0 && slots.end_coalescing != 0;
  const auto customize = [&](void** table) {
    const auto replace = [table](std::size_t slot, void* hook) {
      if (slot != 0) table[slot] = hook;
    };
    [&]<std::size_t... index>(std::index_sequence<index...>) {
      (replace(slots.methods[index], address_of_hook<index>()), ...);
    }
    (std::make_index_sequence<kMethods.size()>());
    replace(slots.monitored_barrier, reinterpret_cast<void*>(&hooked_monitored_barrier));
    if (kind == BackendKind::kGloo || !sees_coalescing) return;
    replace(slots.start_coalescing, reinterpret_cast<void*>(&hooked_start_coalescing));
    replace(slots.end_coalescing, reinterpret_cast<void*>(&hooked_end_coalescing));
  };
  BackendOverlay::install(backend, customize, std::move(group), kind, sees_coalescing,
                          has_watchdog());
}

std::uint64_t calls_made_by(void* backend) {
  try {
    void* function = virtuals_of(backend)[virtual_slots().sequence_number];
    return reinterpret_cast<std::uint64_t (*)(void*)>(function)(backend);
  } catch (const std::exception&) {
    return 0;
  }
}

}  // namespace contprof::torch
