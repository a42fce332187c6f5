#include "fr_dump/analysis/explain/slow_span/stacks.h"

#include <algorithm>
#include <array>

#include "dump/rank_status/stack_tracker.h"
#include "fr_dump/analysis/explain/common/code_path.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kMostStacks = 20'000;
constexpr std::size_t kMostOwnFrames = 48;
constexpr int kTypedIn = 1;  // the remoteness of `python -c` and the prompt

bool is_in(const Frame& frame, std::string_view path) {
  return frame.file.find(path) != std::string_view::npos;
}

// Python 3.10 has no class in a function's name.
std::string_view plain_name(const Frame& frame) {
  return frame.function.substr(frame.function.rfind('.') + 1);
}

bool is_anonymous(const Frame& frame) {
  const std::string_view name = plain_name(frame);
  return name.starts_with('<') && name != "<module>";
}

int remoteness(std::span<const Frame> frames, std::size_t i) {
  const bool is_spawn = i == 0 && frames.size() > 1 && is_in(frames[1], "/multiprocessing/");
  const bool is_typed = frames[i].file == "<string>" || frames[i].file == "<stdin>";
  return is_typed && !is_spawn ? kTypedIn : 2 * distance_from_user(frames[i].file);
}

struct WaitingPlace {
  std::string_view path;
  std::string_view function;  // empty for any
  Awaits awaits;
};

// The first that is among the innermost frames decides.
constexpr std::array kWaitingPlaces{
    WaitingPlace{"/torch/distributed/", "", Awaits::kRanks},
    WaitingPlace{"/torch/autograd/", "backward", Awaits::kBackward},
    WaitingPlace{"/torch/autograd/", "grad", Awaits::kBackward},
    WaitingPlace{"/multiprocessing/pool.py", "worker", Awaits::kWork},
    WaitingPlace{"/concurrent/futures/process.py", "_process_worker", Awaits::kWork},
    WaitingPlace{"/multiprocessing/", "", Awaits::kProcess},
    WaitingPlace{"/subprocess.py", "", Awaits::kProcess},
    WaitingPlace{"/queue.py", "put", Awaits::kTurn},
    WaitingPlace{"/asyncio/queues.py", "put", Awaits::kTurn},
    WaitingPlace{"/threading.py", "acquire", Awaits::kTurn},
    WaitingPlace{"/asyncio/locks.py", "acquire", Awaits::kTurn},
    WaitingPlace{"/anyio/", "acquire_on_behalf_of", Awaits::kTurn},
    WaitingPlace{"/anyio/", "run_sync_in_worker_thread", Awaits::kResult},
    WaitingPlace{"/logging/", "acquire", Awaits::kLock},
    WaitingPlace{"/socket.py", "", Awaits::kNetwork},
    WaitingPlace{"/ssl.py", "", Awaits::kNetwork},
    WaitingPlace{"/asyncio/streams.py", "", Awaits::kNetwork},
    WaitingPlace{"/asyncio/threads.py", "", Awaits::kResult},
    WaitingPlace{"/asyncio/queues.py", "", Awaits::kResult},
    WaitingPlace{"/asyncio/locks.py", "", Awaits::kResult},
    WaitingPlace{"/threading.py", "wait", Awaits::kResult},
    WaitingPlace{"/threading.py", "join", Awaits::kResult},
};

bool is_at(const Frame& frame, std::string_view path, std::string_view function) {
  return is_in(frame, path) && (function.empty() || plain_name(frame) == function);
}

Awaits awaited_in(std::span<const Frame> frames) {
  const Frame& last = frames.back();
  if (is_at(last, "/concurrent/futures/thread.py", "_worker")) return Awaits::kWork;
  // uvloop has no frames of its own.
  const bool selects = frames.size() > 1 && is_in(last, "/selectors.py") &&
                       is_at(frames[frames.size() - 2], "/asyncio/", "_run_once");
  if (selects || is_at(last, "/asyncio/runners.py", "run")) return Awaits::kEvents;
  if (last.function == "Lock.acquire") return Awaits::kLock;

  std::size_t begin = frames.size();
  while (begin > 0 && remoteness(frames, begin - 1) > kTypedIn && frames.size() - begin < 8)
    --begin;
  const auto inner = frames.subspan(begin);
  for (const WaitingPlace& place : kWaitingPlaces) {
    const auto is_there = [&place](const Frame& one) {
      return is_at(one, place.path, place.function);
    };
    if (std::any_of(inner.begin(), inner.end(), is_there)) return place.awaits;
  }
  return Awaits::kUnknown;
}

void note_libraries(std::span<const Frame> frames, Stack& stack) {
  bool in_op = false;
  bool fetches = false;
  bool in_module = false;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const Frame& frame = frames[i];
    stack.loads_data |= is_in(frame, "/torch/utils/data/");
    stack.is_loader_worker |= is_at(frame, "/torch/utils/data/", "_worker_loop");
    stack.in_pool |= is_in(frame, "/concurrent/futures/")
                         ? plain_name(frame).ends_with("_worker")
                         : is_at(frame, "/multiprocessing/pool.py", "worker") ||
                               frame.function == "WorkerThread.run";
    stack.uses_anyio |= is_in(frame, "/anyio/");
    stack.compiles |= is_at(frame, "/torch/_dynamo/convert_frame.py", "_compile") ||
                      is_in(frame, "/torch/_inductor/compile_fx.py");
    stack.imports |= is_in(frame, "<frozen importlib");
    stack.in_event_loop |=
        is_in(frame, "/asyncio/base_events.py") || is_in(frame, "/asyncio/runners.py");
    stack.called_back |= in_op && remoteness(frames, i) <= kTypedIn;
    in_op |= is_in(frame, "/torch/autograd/") || is_in(frame, "/torch/_ops.py") ||
             is_in(frame, "/torch/_library/");
    in_module =
        is_in(frame, "/torch/nn/modules/") || (in_module && remoteness(frames, i) > kTypedIn);
    fetches |= is_in(frame, "/torch/utils/data/_utils/fetch.py") ||
               (stack.is_loader_worker && distance_from_user(frame.file) < 2);
  }
  stack.in_torch = is_in(frames.back(), "-packages/torch/") || (in_module && !stack.imports);
  if (stack.is_loader_worker && !fetches) stack.awaits = Awaits::kWork;
}

}  // namespace

const Stack* StackClassifier::keep(std::span<const Frame> given) {
  if (given.empty()) return nullptr;
  const StackTable::Id id = table_.stack_id(own_frames(given));
  if (const auto known = by_id_.find(id); known != by_id_.end()) return &known->second;
  if (by_id_.size() >= kMostStacks) return nullptr;

  const std::vector<Frame> frames = table_.frames(id);
  Stack& stack = by_id_[id];
  stack.id = id;
  stack.innermost = frames.back();
  for (const Frame& frame : std::span(frames).last(std::min<std::size_t>(frames.size(), 2))) {
    stack.awaits_future |= is_in(frame, "/concurrent/futures/_base.py");
    stack.awaits_item |=
        is_at(frame, "/queue.py", "get") || is_at(frame, "/asyncio/queues.py", "get");
  }
  stack.awaits = awaited_in(frames);
  note_libraries(frames, stack);
  int nearest = remoteness(frames, 0);
  for (std::size_t i = 1; i < frames.size(); ++i)
    nearest = std::min(nearest, remoteness(frames, i));
  stack.is_users = nearest <= kTypedIn;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    // A library's import is one thing, whichever modules it leads to.
    if (!stack.is_users && !stack.own.empty() && is_in(frames[i], "<frozen importlib")) break;
    if (remoteness(frames, i) != nearest) continue;
    if (!stack.own.empty()) {
      if (is_anonymous(frames[i])) continue;
      const bool replaces =
          is_same_function(stack.own.back(), frames[i]) || is_anonymous(stack.own.back());
      if (replaces || stack.own.size() == kMostOwnFrames) stack.own.pop_back();
    }
    stack.own.push_back(frames[i]);
  }
  return &stack;
}

}  // namespace contprof::explain
