#include "recorder/sources/torch/backend_hooks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "recorder/ring/collective.h"
#include "recorder/sources/torch/c10d_abi.h"
#include "recorder/sources/torch/overlay.h"
#include "recorder/sources/torch/work_hooks.h"

namespace contprof {
namespace {

using c10d_abi::kMethods;
using c10d_abi::Method;
using c10d_abi::Reference;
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
using BackendOverlay = Overlay<HookedBackend, c10d_abi::kBackendSlots>;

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
std::shared_ptr<FollowedCall> announce(HookedBackend& backend, const Method& method,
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
  const c10d_abi::Size size = c10d_abi::size_of(method.payload, payload);
  call.bytes = size.bytes;
  call.dtype = size.dtype;
  return std::make_shared<FollowedCall>(backend.group, call, size.device);
}

// The call is in the ring before `enqueue` can block.
template <typename Enqueue>
std::shared_ptr<FollowedCall> make_call(HookedBackend& backend, const Method& method,
                                        std::span<const Word> words, const Enqueue& enqueue) {
  CollectiveCall call;
  std::shared_ptr<FollowedCall> followed = announce(backend, method, words, call);
  try {
    const InsideBackend inside;
    enqueue();
  } catch (const std::exception& error) {
    const c10d_abi::Result result = c10d_abi::result_of(error);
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
  auto* original = overlay.original<Reference(void*, Words...)>(c10d_abi::slots().methods[index]);
  if (is_inside_backend) return original(self, words...);
  Reference work;
  const auto call = make_call(overlay.state(), kMethods[index], std::array{words...},
                              [&] { work = original(self, words...); });
  if (call) follow_work(overlay.state(), work.target, call);
  return work;
}

void hooked_monitored_barrier(void* self, Word options, Word waits_for_all) {
  static constexpr Method kMethod{"barrier", {}, "", 2, c10d_abi::Payload::kNone, 0};
  BackendOverlay& overlay = BackendOverlay::of(self);
  auto* original = overlay.original<void(void*, Word, Word)>(c10d_abi::slots().monitored_barrier);
  if (is_inside_backend) return original(self, options, waits_for_all);
  const auto call = make_call(overlay.state(), kMethod, std::array{options},
                              [&] { original(self, options, waits_for_all); });
  if (call) call->end({});
}

void hooked_start_coalescing(void* self) {
  BackendOverlay& overlay = BackendOverlay::of(self);
  overlay.original<void(void*)>(c10d_abi::slots().start_coalescing)(self);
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
  const Reference work = overlay.original<Reference(void*)>(c10d_abi::slots().end_coalescing)(self);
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
         dladdr(static_cast<const void*>(table + c10d_abi::kBackendSlots), &last) != 0 &&
         first.dli_fbase == last.dli_fbase;
}

void hook_backend(void* backend, BackendKind kind, std::shared_ptr<HookedGroup> group) {
  const c10d_abi::Slots& slots = c10d_abi::slots();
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
    void* function = virtuals_of(backend)[c10d_abi::slots().sequence_number];
    return reinterpret_cast<std::uint64_t (*)(void*)>(function)(backend);
  } catch (const std::exception&) {
    return 0;
  }
}

}  // namespace contprof
