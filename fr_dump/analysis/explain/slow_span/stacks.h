// A Stack is what a Python stack tells: whose code it is, and what kind of thing the thread is
// doing.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "fr_dump/model/stack_table.h"
#include "recorder/event.h"

namespace contprof::explain {

// What the library frames below the user's own are for. It matters when the thread waits.
enum class Awaits : std::uint8_t {
  kUnknown,
  kLock,
  kResult,   // of another thread: a future, a queue, an event, a join
  kTurn,     // at a semaphore, or a full queue
  kProcess,  // a child's or a pool's result
  kNetwork,
  kEvents,    // an event loop has nothing to run
  kWork,      // a pool's or a DataLoader's worker has no job
  kBackward,  // autograd's threads
  kRanks,
};

struct Stack {
  // The frames nearest to the user, outermost first, without comprehensions and recursion.
  std::vector<Frame> own;
  Frame innermost;
  StackTable::Id id = 0;
  Awaits awaits = Awaits::kUnknown;
  bool awaits_future = false;
  bool awaits_item = false;  // of a queue
  bool is_users = false;     // `own` is not of a library
  bool loads_data = false;
  bool is_loader_worker = false;
  bool in_pool = false;  // of threads or processes; `own` then starts with the job
  bool uses_anyio = false;
  bool compiles = false;
  bool imports = false;
  bool in_event_loop = false;
  bool in_torch = false;     // its innermost frame is, or it is a library's inside a module
  bool called_back = false;  // the user's code runs inside an op, as a hook or a custom op does

  const Frame& line() const { return own.empty() ? innermost : own.back(); }
};

class StackClassifier {
 public:
  // Null for an empty one, or once there are too many.
  const Stack* keep(std::span<const Frame> frames);
  std::vector<Frame> frames_of(const Stack& stack) const { return table_.frames(stack.id); }
  std::string_view keep(std::string_view text) { return table_.keep(text); }

 private:
  StackTable table_{/*longest_text=*/1024};
  std::unordered_map<StackTable::Id, Stack> by_id_;
};

}  // namespace contprof::explain
