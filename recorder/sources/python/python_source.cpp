#include "recorder/sources/python/python_source.h"

#include <unistd.h>

#include <optional>
#include <system_error>

#include "base/log.h"
#include "recorder/budget/allowance.h"
#include "recorder/ring/current.h"
#include "recorder/sources/python/lock_holders.h"
#include "recorder/sources/python/schedule.h"
#include "recorder/sources/python/stack_writer.h"
#include "recorder/sources/python/task_watcher.h"
#include "recorder/sources/python/thread_list.h"
#include "recorder/sources/python/trouble_watch.h"

namespace contprof {

PythonSource& PythonSource::instance() {
  static auto* const source = new PythonSource;
  return *source;
}

void PythonSource::start() {
  if (running_.load()) return;
  if (hz_ == 0) return status_.set("off: sample_hz is 0");
  std::unique_ptr<InterpreterReader> reader =
      checked_ != nullptr ? checked_->fresh_copy() : nullptr;
  if (reader == nullptr) {
    if (!refusal_.empty()) say_once("Python stacks are not sampled: " + refusal_);
    return status_.set("off: " + (refusal_.empty() ? "not started from Python" : refusal_));
  }
  {
    const std::lock_guard lock(reader_mutex_);
    reader_ = std::move(reader);
  }
  try {
    rate_hz_.store(hz_.value_or(SampleSchedule::kFullRateHz), kRelaxed);
    thread_.start("contprof-sample", [this, hz = hz_](auto&) { run(hz); });
  } catch (const std::system_error& error) {
    return status_.set(std::string("off: its thread did not start: ") + error.what());
  }
  own_stack_provider.store(add_with_own_stack);
  native_stacks::interpreter_inspector.store(inspect);
  running_.store(true);
  status_.set("on");
}

void PythonSource::run(std::optional<double> hz) {
  const Ticks period = ticks_from_seconds(1 / hz.value_or(SampleSchedule::kFullRateHz));
  SampleSchedule schedule(period, now());
  budget::SampleStride strides(period);
  std::optional<TroubleWatch> trouble;
  if (Ring* ring = current_ring(); ring != nullptr && !hz) trouble.emplace(*ring, thread_);
  std::optional<ThreadList> threads;  // once there is a slot to write in
  std::optional<TaskWatcher> tasks;
  const auto sample = [&](bool flush) {
    const std::lock_guard lock(reader_mutex_);
    const bool is_due = schedule.is_due(now());
    Round round = schedule.take_round(now());
    if (Writer* writer = current_writer()) {
      if (!threads) threads.emplace(*reader_, *writer);
      if (!tasks) tasks.emplace(*reader_, *threads, writer->ring());
      if (round.missed != 0) writer->ring().count(Loss::kSampleLate, round.missed);
      round.gil = reader_->gil();
      threads->sample(round, /*sample_all=*/flush);
      if (flush) threads->flush();
      tasks->sample(round, /*for_dump=*/flush && dump_is_near_.exchange(false));
    }
    if (!is_due) return;
    schedule.plan(round.time, strides.next(), threads ? threads->take_cpu() : 0);
    rate_hz_.store(1 / to_seconds(schedule.interval()), kRelaxed);
  };
  while (!thread_.stopping()) {
    thread_.sleep_until(schedule.next_wake(now()));
    if (trouble) trouble->check(schedule);
    flush_request_.serve([&] { sample(/*flush=*/true); });
    if (schedule.is_due(now())) sample(/*flush=*/false);
  }
  dump_is_near_.store(true);
  sample(/*flush=*/true);  // for the stream's last round
  rate_hz_.store(0, kRelaxed);
}

std::unique_lock<std::mutex> PythonSource::try_to_lock_reader() {
  std::unique_lock lock(reader_mutex_, std::defer_lock);
  for (int tries = 0; tries < 100 && !lock.try_lock(); ++tries) usleep(500);
  return lock;
}

std::unique_ptr<InterpreterReader> PythonSource::spare_reader() {
  if (!running_.load()) return nullptr;
  const std::unique_lock lock = try_to_lock_reader();
  return lock && reader_ != nullptr ? reader_->fresh_copy() : nullptr;
}

void PythonSource::inspect(native_stacks::CapturedStacks& capture) {
  if (const auto reader = instance().spare_reader()) inspect_interpreter(*reader, capture);
}

void PythonSource::before_fork() { note_threads_before_fork(spare_reader().get()); }

PythonStack PythonSource::read_own_stack(std::uint32_t tid) {
  const std::unique_lock lock = try_to_lock_reader();
  PythonStack stack;
  if (!lock || reader_ == nullptr) return stack;
  for (const PythonThread& thread : reader_->threads().value_or(std::vector<PythonThread>())) {
    if (thread.tid == tid && reader_->read_stack(thread, stack) && !stack.frames.empty())
      return stack;
  }
  return {};
}

void PythonSource::add_with_own_stack(Writer& writer, Record record) {
  PythonStack stack;
  std::vector<RecordFrame> frames;
  try {
    stack = instance().read_own_stack(writer.tid());
    record.stack = frames = record_frames(stack, writer);
  } catch (const std::bad_alloc&) {
    writer.ring().count(Loss::kSampleUnreadable);
  }
  if (stack.cut) record.flags |= kStackCut;
  writer.add(record);
}

void PythonSource::stop(bool /*exiting*/) {
  running_.store(false);
  own_stack_provider.store(nullptr);
  thread_.stop();
  const std::lock_guard lock(reader_mutex_);
  reader_.reset();
  status_.set("off: stopped");
}

void PythonSource::flush(Ticks deadline, Unfinished /*unfinished*/) {
  dump_is_near_.store(true);
  release_held(deadline);
}

void PythonSource::release_held(Ticks deadline) {
  if (running_.load()) flush_request_.ask(thread_, deadline);
}

void PythonSource::after_fork() {
  own_stack_provider.store(nullptr);
  adopt_threads_after_fork();
  new (this) PythonSource;
}

}  // namespace contprof
