#include "recorder/sources/torch/callback_lock.h"

#include <atomic>

#include "recorder/sources/torch/redirect.h"

namespace contprof {
namespace {

constinit thread_local pthread_mutex_t* last_locked = nullptr;

int note_and_lock(pthread_mutex_t* mutex) {
  last_locked = mutex;
  return pthread_mutex_lock(mutex);
}

}  // namespace

// It has no symbol, so this watches which lock torch takes to answer a question about the list.
pthread_mutex_t* find_callback_lock(const torch_abi::Api& api) {
  constexpr const char* kFunction = "pthread_mutex_lock";
  std::atomic<void*> original{nullptr};
  if (!redirect_calls(torch_abi::kLibrary, kFunction, reinterpret_cast<void*>(note_and_lock),
                      original)) {
    return nullptr;
  }
  last_locked = nullptr;
  api.has_global_callbacks();
  restore_calls(torch_abi::kLibrary, kFunction, original);
  return last_locked;
}

}  // namespace contprof
