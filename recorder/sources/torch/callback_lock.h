#pragma once

#include <pthread.h>

#include "recorder/sources/torch/abi.h"

namespace contprof {

// The lock on torch's list of callbacks, or null if it cannot be found. Callers take turns.
pthread_mutex_t* find_callback_lock(const torch_abi::Api& api);

}  // namespace contprof
