#include "dump/routine_work.h"

#include <algorithm>

#include "dump/rank_status/stack_tracker.h"

namespace contprof {
namespace {

// "Model._run_eval" gives "eval", but "train_and_evaluate" stays as it is.
std::string_view verb_of(std::string_view function) {
  function.remove_prefix(function.rfind('.') + 1);
  for (const std::string_view prefix : {"_", "maybe_", "run_", "do_", "on_"}) {
    if (function.starts_with(prefix)) function.remove_prefix(prefix.size());
  }
  return function;
}

RoutineWork routine_work_of(const Frame& frame) {
  const auto is_in = [&frame](auto part) { return frame.file.find(part) != frame.file.npos; };
  constexpr std::array kWriters{"/torch/serialization.py", "/torch/distributed/checkpoint/",
                                "/safetensors/"};
  const std::string_view verb = verb_of(frame.function);
  if (verb.starts_with("save") && std::ranges::any_of(kWriters, is_in))
    return RoutineWork::kCheckpoint;
  // torch has functions of these names that run in every step.
  if (distance_from_user(frame.file) > 1) return RoutineWork::kNone;
  if (verb.starts_with("save") || verb == "checkpoint" || verb.ends_with("write_checkpoint"))
    return RoutineWork::kCheckpoint;
  const bool evaluates = verb == "eval" || verb.starts_with("eval_") ||
                         verb.starts_with("evaluat") || verb == "validate" ||
                         verb.starts_with("validation");
  return evaluates ? RoutineWork::kEvaluation : RoutineWork::kNone;
}

}  // namespace

RoutineWork routine_work_in(std::span<const Frame> stack) {
  RoutineWork found = RoutineWork::kNone;
  for (const Frame& frame : stack) found = std::max(found, routine_work_of(frame));
  return found;
}

}  // namespace contprof
