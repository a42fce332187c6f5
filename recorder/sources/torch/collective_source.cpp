#include "recorder/sources/torch/collective_source.h"

#include <algorithm>

#include "base/log.h"
#include "recorder/ring/collective.h"
#include "recorder/ring/current.h"
#include "recorder/sources/torch/c10d_abi.h"
#include "recorder/sources/torch/stream_watcher.h"

namespace contprof::torch {

CollectiveSource& CollectiveSource::instance() {
  static auto* const source = new CollectiveSource;
  return *source;
}

void CollectiveSource::set_wanted(bool wanted) {
  const std::lock_guard lock(state_->mutex);
  state_->is_wanted = wanted;
}

void CollectiveSource::add_group(const std::string& name, Group group) {
  current_writer();  // a forked child makes its ring now, and calls start()
  const std::lock_guard lock(state_->mutex);
  Known& known = state_->groups.try_emplace(name, Known{group, nullptr}).first->second;
  known.group.ranks = std::move(group.ranks);
  take_up(name, known);
}

void CollectiveSource::remove_group(const std::string& name) {
  const std::lock_guard lock(state_->mutex);
  state_->groups.erase(name);
  retire_group(name);
}

void CollectiveSource::add_unowned_group(const std::string& name, Group group) {
  current_writer();
  const std::lock_guard lock(state_->mutex);
  std::erase_if(state_->unowned, [](const auto& entry) {
    if (entry.second.expired()) retire_group(entry.first);
    return entry.second.expired();
  });
  Known known{std::move(group), nullptr};
  take_up(name, known);
  state_->unowned[name] = known.hooked;
}

std::string CollectiveSource::objection_to(const Group& group) {
  if (!group.objection.empty()) return group.objection;
  if (!state_->missing) state_->missing = load_c10d();
  if (!state_->missing->empty()) return *state_->missing;
  for (const auto& [kind, backend] : group.backends) {
    if (!can_hook_backend(backend)) return "a group's backend is not one that contprof knows";
  }
  return group.backends.empty() ? "a group's backend is neither Gloo nor NCCL" : "";
}

// Also while paused, so that the count starts with the group's first call.
void CollectiveSource::take_up(const std::string& name, Known& known) {
  if (!state_->is_wanted) return;
  if (known.hooked == nullptr) {
    // One that was built by hand, and has been given to torch since, keeps its first name.
    const auto is_hooked = [](const auto& backend) { return is_backend_hooked(backend.second); };
    if (known.group.objection.empty() && std::ranges::any_of(known.group.backends, is_hooked))
      return;
    if (std::string objection = objection_to(known.group); !objection.empty()) {
      say_once("collectives are not recorded: " + objection);
      state_->last_objection = std::move(objection);
      return;
    }
    known.hooked = std::make_shared<HookedGroup>();
    known.hooked->name = name;
    known.hooked->ranks = known.group.ranks;
    for (const auto& [kind, backend] : known.group.backends) {
      known.hooked->counted_from += calls_made_by(backend);
    }
    for (const auto& [kind, backend] : known.group.backends) {
      hook_backend(backend, kind, known.hooked);
    }
    state_->has_hooked = true;
  }
  const std::lock_guard lock(known.hooked->mutex);
  known.hooked->ranks = known.group.ranks;
  declare_group(name, known.group.ranks, known.hooked->counted_from);
}

std::string CollectiveSource::status() const {
  const std::lock_guard lock(state_->mutex);
  if (!state_->is_started) return "off: stopped";
  if (!state_->is_wanted) return "off: collectives=off";
  if (state_->has_hooked) return "on";
  return "off: " +
         (state_->last_objection.empty() ? "there is no process group" : state_->last_objection);
}

void CollectiveSource::start() {
  const std::lock_guard lock(state_->mutex);
  state_->is_started = true;
  record_hooked_calls.store(state_->is_wanted);
  for (auto& [name, known] : state_->groups) take_up(name, known);
}

void CollectiveSource::stop(bool /*exiting*/) {
  const std::lock_guard lock(state_->mutex);
  state_->is_started = false;
  record_hooked_calls.store(false);
  StreamWatcher::instance().stop();
}

// The parent's groups are of no use here: their threads are gone.
void CollectiveSource::after_fork() {
  state_ = new State;
  StreamWatcher::instance().after_fork();
  record_hooked_calls.store(false);
}

}  // namespace contprof::torch
