// Finds out when the work that a backend has returned is done.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "recorder/ring/collective.h"
#include "recorder/sources/torch/backend_hooks.h"
#include "recorder/sources/torch/c10d_abi.h"

namespace contprof {

// A recorded call. One thread at a time uses it. If it is dropped while open, nobody is left to
// report its end, which is then unknown.
class FollowedCall {
 public:
  FollowedCall(std::shared_ptr<HookedGroup> group, const CollectiveCall& call, int device)
      : group_(std::move(group)), call_(call), device_(device), open_(begin_collective(call)) {}
  FollowedCall(const FollowedCall&) = delete;
  FollowedCall& operator=(const FollowedCall&) = delete;
  ~FollowedCall() { end_collective_unseen(open_); }

  int device() const { return device_; }
  void end(const c10d_abi::Result& result) noexcept;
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

// `work` is a c10d::Work that the caller has a reference to, or null. Neither keeps one, so
// tensors are freed when they would have been.
void follow_gloo_work(void* work, const std::shared_ptr<FollowedCall>& call);
// `is_watched` if one of torch's threads finds out when the device has finished.
void follow_device_work(void* work, bool is_watched, FollowedCalls calls);

}  // namespace contprof
