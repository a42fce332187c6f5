#pragma once

namespace contprof {

// Has the main thread read the CUDA allocator's retries from torch when they may have changed.
void answer_for_gpu_retries();

}  // namespace contprof
