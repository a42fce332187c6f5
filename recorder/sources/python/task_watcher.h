// A TaskWatcher writes `task` events for the tasks in the TaskTable. Its time and its room in the
// ring are bounded, however many there are: with too many, each is sampled less often.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "recorder/sources/python/await_reader.h"
#include "recorder/sources/python/pacing.h"
#include "recorder/sources/python/thread_list.h"

namespace contprof {

class TaskWatcher {
 public:
  TaskWatcher(InterpreterReader& reader, const ThreadList& threads, Ring& ring);
  TaskWatcher(const TaskWatcher&) = delete;
  TaskWatcher& operator=(const TaskWatcher&) = delete;
  ~TaskWatcher();

  // After the threads' round. For a dump, it samples all and holds nothing back.
  void sample(const Round& round, bool for_dump);

 private:
  using SharedStack = std::shared_ptr<const PythonStack>;

  struct WatchedTask {
    TaskFacts task;
    AwaitChain chain;
    SharedStack stack;  // null while it runs
    Ticks state_since = 0;
    // The run that is not written yet.
    Ticks start = 0;
    Ticks end = 0;
  };
  // What each round goes through, kept small.
  struct TaskSlot {
    Ticks since = 0;
    Address context = 0;
    Ticks due = 0;
    float patience = 0;  // with a late sample; 0 before the first
    std::unique_ptr<WatchedTask> watch;
  };
  using Queue = std::vector<std::pair<float, TaskSlot*>>;  // the lowest is the most urgent

  void follow_table();
  void find_running(const Round& round);
  void sample_due(const Round& round, bool for_dump);
  // These two return about how many system calls they took.
  std::size_t sample_first(const Round& round, Queue& queue, std::size_t most_samples,
                           std::size_t most_reads);
  std::size_t sample_task(const Round& round, TaskSlot& place, bool may_read);
  void note(const Round& round, TaskSlot& place, const SharedStack& stack);
  SharedStack share(PythonStack&& stack);
  void end_run(WatchedTask& watch);
  void write(WatchedTask& watch);

  InterpreterReader& reader_;
  AwaitReader awaits_;
  const ThreadList& threads_;
  Ring& ring_;
  // One of its own, or samples and tasks of one thread would undo each other's shared frames.
  Writer* writer_ = nullptr;
  std::map<std::uint32_t, StackWriter> stacks_;
  std::vector<TaskSlot> places_;
  std::map<Address, std::size_t> tasks_by_thread_state_;
  std::size_t watched_ = 0;
  std::deque<SharedStack> recent_stacks_;
  Queue known_due_;
  Queue new_due_;
  TokenBucket reads_;
  TokenBucket bytes_;
  Ticks round_start_ = 0;
  Ticks last_round_ = 0;
};

}  // namespace contprof
