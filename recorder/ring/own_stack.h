// Lets any source attach the calling thread's Python stack to a rare event.
#pragma once

#include <atomic>

#include "recorder/ring/writer.h"

namespace contprof {

// Set while Python stacks are being sampled. It adds the record, with a stack if it can.
inline std::atomic<void (*)(Writer&, Record)> own_stack_provider{nullptr};

inline void add_with_own_stack(Writer& writer, const Record& record) {
  if (const auto provider = own_stack_provider.load()) return provider(writer, record);
  writer.add(record);
}

}  // namespace contprof
