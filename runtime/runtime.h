// The Runtime is the process's one recorder, behind both the C++ and the Python API. It is never
// destroyed. None of its threads ever needs the GIL.
//
// In a forked child it starts out afresh. If the parent was recording, the child takes a ring at
// its first event, with the parent's options and rules.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "contprof/contprof.h"
#include "runtime/changes.h"
#include "runtime/session.h"

namespace contprof {

class Runtime {
 public:
  // Runs while no other thread can start or stop the recorder.
  using Exclusive = std::function<void()>;

  static Runtime& instance();

  // `prepare` runs just before the sources start, if they do. It is kept, like `program`, for
  // later starts that give none.
  void start(const Settings& settings, const std::string& program = {},
             const Exclusive& prepare = {});
  void stop(Ending ending = Ending::kStop);
  // For _exit(), whose caller does not want to wait. If it gives up, the ring stays behind.
  void stop_in_haste() noexcept;
  // For a source whose library has been loaded since. `change` runs in any case.
  void restart_source(Source& source, const Exclusive& change);
  // A helper has a small ring, which vanishes with it. A ring of the other kind is replaced.
  void set_helper(bool is_helper);
  // See share_programs_files(). A recording that is under way begins again, with new threads.
  void share_files(const std::string& user);
  // Nothing once the job's process groups are gone. It outlives a restart, but not a fork.
  void set_store(const std::optional<JobStore>& store);
  // Defaults of a caller's own. Leaves out those that start() or `contprof ctl` has been given,
  // and returns the rest. A recorder that is running takes them on, and keeps its ring.
  Settings suggest(Settings settings);
  // What start() would go on from. Throws as it would.
  Options options();

  // The id stands for all the rules that the options give.
  RuleId add_rules(const RuleOptions& options);
  void remove_rules(RuleId id);
  std::uint64_t enter_slow();
  void leave_slow(std::uint64_t token);
  void name_thread(std::uint32_t tid, const std::string& name);

  DumpResult dump(DumpRequest request);
  std::string stats();
  // Null unless recording.
  std::shared_ptr<Session> session();

 private:
  // All that outlives a restart, and passes to a forked child.
  struct ForkState {
    std::optional<Options> options;  // while recording, or in the child of a process that was
    std::set<std::string> chosen;    // the options that were set by name
    std::string program;
    Exclusive prepare;
    RuleSets rules;
    bool is_helper = false;
  };

  Runtime() = default;
  static void after_fork();
  static void start_in_child() noexcept;
  void start_locked(const Settings& settings, const std::string& program, const Exclusive& prepare);
  void end_session(Ending ending);
  std::string execute_command(Session& session, const std::vector<std::string>& words);
  void note_chosen(const Settings& settings);
  // Needs `mutex_`.
  void publish_for_fork();

  std::mutex lifecycle_;  // held throughout start() and stop(); taken before `mutex_`
  std::mutex mutex_;      // held briefly; guards what follows
  std::shared_ptr<Session> session_;
  ForkState state_;
  std::set<std::uint64_t> slow_tokens_;
  std::optional<JobStore> store_;  // guarded by `lifecycle_`
  std::map<std::uint32_t, std::string> early_thread_names_;
  // A copy of `state_` that never changes. A fork can catch the other half written.
  std::atomic<const ForkState*> published_{nullptr};
};

}  // namespace contprof
