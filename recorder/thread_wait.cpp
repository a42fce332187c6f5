#include "recorder/thread_wait.h"

#include <algorithm>

#include "recorder/event.h"

namespace contprof {

ThreadWait ThreadWait::from(std::string_view args) {
  ThreadWait wait;
  for_each_arg(args, [&wait](std::string_view key, const ArgValue& value) {
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      const auto* kind = std::ranges::find(kKindNames, *text);
      if (key == "waits_for" && kind != kKindNames.end())
        wait.kind = static_cast<Kind>(kind - kKindNames.begin());
      if (key == "resource") wait.resource = *text;
      if (key == "held_in") wait.held_in = *text;
    } else if (const auto* list = std::get_if<std::span<const std::int64_t>>(&value)) {
      if (key == "pids") wait.pids.assign(list->begin(), list->end());
    } else if (const auto* number = std::get_if<std::int64_t>(&value)) {
      if (key == "lock") wait.lock = *number;
      if (key == "holder") wait.holder = static_cast<std::uint32_t>(*number);
    } else if (const auto* flag = std::get_if<bool>(&value)) {
      if (key == "writes") wait.writes = *flag;
      if (key == "follows_fork") wait.follows_fork = *flag;
    }
  });
  return wait;
}

void ThreadWait::add_to(ArgsBuilder& args) const {
  if (kind != Kind::kUnknown) args.add("waits_for", kKindNames[index_of(kind)]);
  if (writes) args.add("writes", true);
  if (!resource.empty()) args.add("resource", std::string_view(resource));
  if (!pids.empty()) args.add("pids", std::span<const std::int64_t>(pids));
  if (lock != 0) args.add("lock", lock);
  if (holder != 0) args.add("holder", std::int64_t{holder});
  if (!held_in.empty()) args.add("held_in", std::string_view(held_in));
  if (follows_fork) args.add("follows_fork", true);
}

}  // namespace contprof
