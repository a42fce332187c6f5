// The CollectiveSource records the calls of torch.distributed's process groups, of which Python
// tells it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "recorder/source.h"
#include "recorder/sources/torch/backend_hooks.h"

namespace contprof::torch {

class CollectiveSource final : public Source {
 public:
  struct Group {
    std::vector<std::uint32_t> ranks;
    // Addresses of its c10d::Backends, which the caller keeps alive until remove_group().
    std::map<BackendKind, void*> backends;
    std::string objection;  // why it is not safe to hook them, if it is not
  };

  static CollectiveSource& instance();

  void set_wanted(bool wanted);
  // For a name that it has already, only the ranks are taken.
  void add_group(const std::string& name, Group group);
  void remove_group(const std::string& name);
  // For a group that the caller keeps alive only during this call. It lasts as its backends do.
  void add_unowned_group(const std::string& name, Group group);

  std::string_view name() const override { return "collectives"; }
  std::string status() const override;
  void start() override;
  void stop(bool exiting) override;
  void after_fork() override;

 private:
  struct Known {
    Group group;
    std::shared_ptr<HookedGroup> hooked;
  };
  struct State {
    std::mutex mutex;  // guards the rest
    bool is_wanted = false;
    bool is_started = false;
    std::optional<std::string> missing;  // from this torch, once that has been looked into
    std::map<std::string, Known> groups;
    std::map<std::string, std::weak_ptr<HookedGroup>> unowned;
    bool has_hooked = false;
    std::string last_objection;
  };

  // These need the mutex.
  void take_up(const std::string& name, Known& known);
  std::string objection_to(const Group& group);

  State* state_ = new State;
};

}  // namespace contprof::torch
