#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "contprof/contprof.h"
#include "runtime/session.h"

namespace contprof {

// The process's one recorder, behind both the C++ and the Python API. It is never destroyed,
// and starts out afresh in a forked child. None of its threads ever needs the GIL.
class Runtime {
 public:
  // Runs while no other thread can start or stop the recorder.
  using Exclusive = std::function<void()>;

  static Runtime& instance();

  // `prepare` runs just before the sources start, if they do.
  void start(const Settings& settings, const std::string& program = {},
             const Exclusive& prepare = {});
  void stop(bool exiting = false);
  // For a source whose library has been loaded since. `change` runs in any case.
  void restart_source(Source& source, const Exclusive& change);

  // The id stands for all the rules that the options give.
  RuleId add_rules(const RuleOptions& options);
  void remove_rules(RuleId id);
  std::uint64_t enter_slow();
  void leave_slow(std::uint64_t token);

  DumpResult dump(std::string_view reason);
  std::string stats();
  // Null unless recording.
  std::shared_ptr<Session> session();

 private:
  Runtime() = default;
  static void after_fork();
  void end_session(bool exiting);

  std::mutex lifecycle_;  // held throughout start() and stop(); taken before `mutex_`
  std::mutex mutex_;      // held briefly; guards what follows
  std::shared_ptr<Session> session_;
  // These two outlive a restart.
  std::map<RuleId, RuleOptions> rules_;
  std::set<std::uint64_t> slow_tokens_;
};

}  // namespace contprof
