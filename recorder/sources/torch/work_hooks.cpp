#include "recorder/sources/torch/work_hooks.h"

#include "base/log.h"
#include "recorder/sources/torch/overlay.h"
#include "recorder/sources/torch/stream_watcher.h"

namespace contprof {
namespace {

// The calls end once the GPU has got to where torch's current stream is now.
void follow_stream(FollowedCalls calls) {
  const std::optional<c10d_abi::Stream> stream = c10d_abi::current_stream(calls.front()->device());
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
using WorkOverlay = Overlay<AwaitedWork, c10d_abi::kWorkSlots>;

bool hooked_wait(void* self, std::int64_t timeout_ms) {
  WorkOverlay& overlay = WorkOverlay::of(self);
  auto* original = overlay.original<bool(void*, std::int64_t)>(c10d_abi::slots().wait);
  if (overlay.state().is_awaited.exchange(true)) return original(self, timeout_ms);
  FollowedCalls calls = std::exchange(overlay.state().calls, {});
  for (const auto& call : calls) call->resume();
  bool completed = false;
  try {
    completed = original(self, timeout_ms);
  } catch (const std::exception& error) {
    for (const auto& call : calls) call->end(c10d_abi::result_of(error));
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
    table[c10d_abi::slots().wait] = reinterpret_cast<void*>(&hooked_wait);
  };
  WorkOverlay::install(work, customize, std::move(calls), is_on_device);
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
  follow_from_wait(work, {call}, /*is_on_device=*/false);
}

void follow_device_work(void* work, bool is_watched, FollowedCalls calls) {
  // From torch 2.8 to 2.15, a synchronous call runs on the current stream and returns no work.
  if (work == nullptr) return follow_stream(std::move(calls));
  if (c10d_abi::may_be_capturing(calls.front()->device()) || WorkOverlay::is_on(work)) return;
  const auto end_all = [calls](const auto& result) {
    for (const auto& call : calls) call->end(result);
  };
  if (is_watched && c10d_abi::when_result_is_known(work, end_all)) return;
  follow_from_wait(work, std::move(calls), /*is_on_device=*/true);
}

}  // namespace contprof
