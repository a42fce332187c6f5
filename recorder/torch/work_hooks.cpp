#include "recorder/torch/work_hooks.h"

#include "recorder/log.h"
#include "recorder/torch/overlay.h"

namespace contprof {
namespace {

// Gloo's sends, receives and composite calls end only in wait().
struct AwaitedWork {
  std::shared_ptr<FollowedCall> call;
  std::atomic<bool> is_awaited{false};

  ~AwaitedWork() {
    if (!is_awaited) call->resume();
  }
};
using WorkOverlay = Overlay<AwaitedWork, c10d_abi::kWorkSlots>;

bool hooked_wait(void* self, std::int64_t timeout_ms) {
  WorkOverlay& overlay = WorkOverlay::of(self);
  auto* original = overlay.original<bool(void*, std::int64_t)>(c10d_abi::slots().wait);
  if (overlay.state().is_awaited.exchange(true)) return original(self, timeout_ms);
  FollowedCall& call = *overlay.state().call;
  call.resume();
  try {
    const bool completed = original(self, timeout_ms);
    call.end({!completed, false, {}});
    return completed;
  } catch (const std::exception& error) {
    call.end(c10d_abi::result_of(error));
    throw;
  }
}

}  // namespace

void FollowedCall::end(const c10d_abi::Result& result) noexcept {
  const OpenSpan open = std::exchange(open_, {});
  try {
    result.is_timeout ? end_collective_in_timeout(open, result.error)
                      : end_collective(open, result.failed);
  } catch (const std::exception&) {
    end_collective(open, result.failed);
    say_once("a collective failed, and there was no memory to dump it");
  }
}

void follow_gloo_work(void* work, const std::shared_ptr<FollowedCall>& call) {
  if (work == nullptr || WorkOverlay::is_on(work)) return;
  if (c10d_abi::when_gloo_is_done(work, [call](const auto& result) { call->end(result); })) return;
  call->park();
  const auto customize = [](void** table) {
    table[c10d_abi::slots().wait] = reinterpret_cast<void*>(&hooked_wait);
  };
  WorkOverlay::install(work, customize, call);
}

void follow_device_work(void* work, std::vector<std::shared_ptr<FollowedCall>> calls) {
  if (work == nullptr || c10d_abi::may_be_capturing()) return;
  c10d_abi::when_result_is_known(work, [calls = std::move(calls)](const auto& result) {
    for (const auto& call : calls) call->end(result);
  });
}

}  // namespace contprof
