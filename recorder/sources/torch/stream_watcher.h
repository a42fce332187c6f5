// The StreamWatcher tells when a CUDA stream has run all that was enqueued so far. It records an
// event there, and polls that from a thread, which starts at the first use. Nothing waits for the
// GPU.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "base/background.h"

namespace contprof::torch {

class StreamWatcher {
 public:
  // Called on that thread, or destroyed uncalled if the stream cannot be followed to its end.
  using OnDone = std::function<void()>;

  static StreamWatcher& instance();

  // The device must be in use, and the stream must not be capturing a graph.
  void when_reached(int device, void* stream, OnDone on_done);
  // An abort lets streams go on too, so what is under way now will not count as done.
  void expect_abort();
  // Gives up what is under way. It may be used again.
  void stop();
  void after_fork();

 private:
  struct Api;
  struct Marker {
    CUevent event;
    Ticks since;
    OnDone on_done;
    bool may_be_aborted = false;
  };
  struct Context {
    std::vector<CUevent> spare_events;
    std::map<void*, std::deque<Marker>> streams;  // none is empty
  };

  CUcontext context_of(const Api& api, int device);
  CUevent take_event(const Api& api, CUcontext context);
  bool ensure_running(const Api& api);
  void run(const Api& api);
  // Returns when the oldest marker that is left was recorded, or kNever.
  Ticks poll(const Api& api, CUcontext context, void* stream);

  std::mutex mutex_;  // guards what follows, and is never held while the driver is called
  std::map<int, CUcontext> primary_contexts_;
  std::map<CUcontext, Context> contexts_;
  std::size_t markers_ = 0;
  bool is_running_ = false;
  BackgroundThread thread_;
};

}  // namespace contprof::torch
