// What stall rules need to know, and only the program's language can tell.
#pragma once

#include <atomic>
#include <cstdint>

namespace contprof {

class Ring;

// None of these may wait, or take an interpreter's lock.
struct HostLanguage {
  // On the program's thread, as it begins a step.
  void (*note_step)(std::uint32_t slot);
  // On another thread: whether that one is known to be still in the loop that took its last step.
  bool (*is_in_loop)(std::uint32_t slot);
  // On the program's thread, after an op: advances the spans of the task that ran it.
  // False if that task is unknown.
  bool (*credit_task)(Ring& ring);
};

inline std::atomic<const HostLanguage*> host_language{nullptr};
// Whether a rule needs spans to be told apart by task.
inline std::atomic<bool> tasks_matter{false};

}  // namespace contprof
