#include "recorder/sources/torch/stream_watcher.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/dynamic_library.h"
#include "recorder/ring/span.h"
#include "recorder/sources/torch/abi.h"

namespace contprof::torch {
namespace {

constexpr std::size_t kMostMarkers = 4096;
constexpr Ticks kShortestPoll = ticks_from_ms(5);
constexpr Ticks kLongestPoll = ticks_from_ms(100);

}  // namespace

struct StreamWatcher::Api {
  decltype(&cuCtxGetCurrent) current_context = nullptr;
  decltype(&cuCtxSetCurrent) set_context = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) primary_context = nullptr;
  decltype(&cuEventCreate) create_event = nullptr;
  decltype(&cuEventRecord) record_event = nullptr;
  decltype(&cuEventQuery) query_event = nullptr;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode = nullptr;

  // Null without a driver.
  static const Api* get() {
    static const Api* const loaded = []() -> const Api* {
      static Api api;
      const bool is_whole =
          find_in_loaded_driver("cuCtxGetCurrent", api.current_context) &&
          find_in_loaded_driver("cuCtxSetCurrent", api.set_context) &&
          find_in_loaded_driver("cuDevicePrimaryCtxRetain", api.primary_context) &&
          find_in_loaded_driver("cuEventCreate", api.create_event) &&
          find_in_loaded_driver("cuEventRecord", api.record_event) &&
          find_in_loaded_driver("cuEventQuery", api.query_event) &&
          find_in_loaded_driver("cuThreadExchangeStreamCaptureMode", api.exchange_capture_mode);
      return is_whole ? &api : nullptr;
    }();
    return loaded;
  }
};

StreamWatcher& StreamWatcher::instance() {
  static auto* const watcher = new StreamWatcher;
  return *watcher;
}

// torch's tensors are in the primary context, so this never creates one.
CUcontext StreamWatcher::context_of(const Api& api, int device) {
  std::unique_lock lock(mutex_);
  CUcontext context = primary_contexts_[device];
  lock.unlock();
  if (context != nullptr || api.primary_context(&context, device) != CUDA_SUCCESS) return context;
  lock.lock();
  return primary_contexts_[device] = context;
}

// Null if too many are in use.
CUevent StreamWatcher::take_event(const Api& api, CUcontext context) {
  CUevent event = nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (markers_ >= kMostMarkers) return nullptr;
    if (std::vector<CUevent>& spare = contexts_[context].spare_events; !spare.empty()) {
      event = spare.back();
      spare.pop_back();
      return event;
    }
  }
  return api.create_event(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS ? event : nullptr;
}

void StreamWatcher::when_reached(int device, void* stream, OnDone on_done) {
  const Api* api = Api::get();
  CUcontext callers = nullptr;
  if (api == nullptr || api->current_context(&callers) != CUDA_SUCCESS) return;
  CUcontext context = context_of(*api, device);
  if (context == nullptr) return;
  // The default stream's handle means that of the current context.
  if (context != callers && api->set_context(context) != CUDA_SUCCESS) return;
  CUevent event = take_event(*api, context);
  const bool is_recorded =
      event != nullptr && api->record_event(event, static_cast<CUstream>(stream)) == CUDA_SUCCESS;
  if (context != callers) api->set_context(callers);

  const std::lock_guard lock(mutex_);
  if (!is_recorded) count_loss(Loss::kCollectiveMissed);
  if (!is_recorded || !ensure_running(*api)) {
    if (event != nullptr) contexts_[context].spare_events.push_back(event);
    return;
  }
  contexts_[context].streams[stream].push_back({event, now(), std::move(on_done)});
  if (markers_++ == 0) thread_.wake();
}

// Needs the mutex. False if the thread cannot start, or an earlier one is still in the driver.
bool StreamWatcher::ensure_running(const Api& api) {
  if (is_running_) return true;
  if (!thread_.stop_by(now())) return false;
  try {
    thread_.start(
        "contprof-nccl", [this, &api](BackgroundThread&) { run(api); }, Files::kPrograms);
  } catch (const std::system_error&) {
    return false;
  }
  is_running_ = true;
  // The thread has to be gone before the driver is.
  [[maybe_unused]] static const bool once = (run_exit_handler_sooner(), true);
  return true;
}

void StreamWatcher::run(const Api& api) {
  // Otherwise a query from this thread would spoil any graph that the program is capturing.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  api.exchange_capture_mode(&mode);
  while (!thread_.stopping()) {
    std::vector<std::pair<CUcontext, void*>> streams;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& [handle, context] : contexts_) {
        for (const auto& stream : context.streams) streams.emplace_back(handle, stream.first);
      }
    }
    // The longer a call has taken, the less it matters exactly when it ends.
    Ticks pause = streams.empty() ? kNever : kLongestPoll;
    for (const auto& [context, stream] : streams) {
      pause = std::min(pause, std::max(kShortestPoll, (now() - poll(api, context, stream)) / 8));
    }
    thread_.sleep_until(now() + pause);
  }
}

Ticks StreamWatcher::poll(const Api& api, CUcontext context, void* stream) {
  api.set_context(context);
  std::unique_lock lock(mutex_);
  auto& [spare_events, streams] = contexts_[context];
  while (streams.contains(stream)) {
    CUevent event = streams[stream].front().event;
    lock.unlock();
    const CUresult result = api.query_event(event);
    lock.lock();
    if (thread_.stopping()) break;
    std::deque<Marker>& markers = streams[stream];
    if (result == CUDA_ERROR_NOT_READY) return markers.front().since;
    if (result == CUDA_SUCCESS && !markers.front().may_be_aborted) markers.front().on_done();
    spare_events.push_back(event);
    markers.pop_front();
    --markers_;
    if (markers.empty()) streams.erase(stream);
  }
  return kNever;
}

void StreamWatcher::expect_abort() {
  const std::lock_guard lock(mutex_);
  for (auto& [handle, context] : contexts_) {
    for (auto& [stream, markers] : context.streams) {
      for (Marker& marker : markers) marker.may_be_aborted = true;
    }
  }
}

void StreamWatcher::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (!is_running_) return;
  }
  thread_.stop_by(now() + kTicksPerSecond);
  const std::lock_guard lock(mutex_);
  for (auto& [handle, context] : contexts_) {
    for (const auto& [stream, markers] : std::exchange(context.streams, {})) {
      for (const Marker& marker : markers) context.spare_events.push_back(marker.event);
    }
  }
  markers_ = 0;
  is_running_ = false;
}

void StreamWatcher::after_fork() { new (this) StreamWatcher; }

}  // namespace contprof::torch
