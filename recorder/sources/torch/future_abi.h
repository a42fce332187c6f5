// The start of c10::ivalue::Future, whose addCallback() is inline and so cannot be called.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>

namespace contprof::future_abi {

struct Future;

struct Callback {
  std::function<void(const Future&)> function;
  bool uses_future = false;  // if true, torch first switches CUDA streams
};

struct Future {
  void* const* virtuals;
  std::atomic<std::uint32_t> references;  // in later versions, the low half of a 64-bit word
  std::uint32_t weak_references;
  std::mutex mutex;
  std::atomic<std::uint8_t> completed;
  std::condition_variable finished;
  std::int64_t value;  // if it is an integer
  std::uint64_t value_tag;
  std::array<void*, 2> type;
  // A std::vector.
  Callback* callbacks_begin;
  Callback* callbacks_end;
  Callback* callbacks_limit;
  std::exception_ptr error;
};

// False if the allocator that `library` uses cannot be found.
bool load(void* library);

// Takes over one reference to `future`. Calls `function` at once if it is complete. False if it
// is null, does not look like a Future, or has no other owner who could complete it.
bool add_callback(void* future, std::function<void(const Future&)> function);

}  // namespace contprof::future_abi
