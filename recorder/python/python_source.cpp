#include "recorder/python/python_source.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "recorder/log.h"
#include "recorder/own_stack.h"
#include "recorder/python/sampled_thread.h"
#include "recorder/ring/current.h"

namespace contprof {
namespace {

// Walking the interpreter's list costs system calls for each thread, so it is done only for
// a few rounds after a thread appears (its OS thread starts a little later), and now and then.
class ThreadList {
 public:
  void refresh_if_due(const InterpreterReader& reader, Writer& writer) {
    constexpr int kEagerRounds = 3;
    constexpr int kRoundsBetween = 25;
    const std::uint64_t newest = reader.newest_serial();
    rounds_ = newest == std::exchange(newest_, newest) ? rounds_ + 1 : 0;
    if (rounds_ >= kEagerRounds && rounds_ % kRoundsBetween != 0) return;
    const auto found = reader.threads();
    if (!found) {
      rounds_ = 0;
      return;
    }
    std::map<std::uint64_t, SampledThread> current;
    for (const PythonThread& thread : *found) {
      const auto known = threads_.find(thread.serial);
      if (known != threads_.end() && known->second.tid() == thread.tid) {
        current.insert(threads_.extract(known));
      } else {
        current.emplace(thread.serial, thread);
      }
    }
    flush(writer);  // those that are left have gone
    threads_ = std::move(current);
  }

  void sample(const Round& round, InterpreterReader& reader, Writer& writer) {
    for (auto& [serial, thread] : threads_) thread.sample(round, reader, writer);
  }

  void flush(Writer& writer) {
    for (auto& [serial, thread] : threads_) thread.flush(writer);
  }

 private:
  std::map<std::uint64_t, SampledThread> threads_;
  std::uint64_t newest_ = 0;
  std::int64_t rounds_ = 0;
};

}  // namespace

PythonSource& PythonSource::instance() {
  static auto* const source = new PythonSource;
  return *source;
}

void PythonSource::start() {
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
  thread_.start("contprof-sample",
                [this, period = ticks_from_seconds(1 / hz_)](auto&) { run(period); });
  own_stack_provider.store(add_with_own_stack);
  running_.store(true);
  status_.set("on");
}

void PythonSource::run(Ticks period) {
  // A late round stands for the time since the one before, up to this. Beyond is a gap.
  const Ticks longest_round = std::max(2 * period, ticks_from_ms(50));
  ThreadList threads;
  Ticks previous = now();
  for (Ticks due = previous + period; !thread_.stopping();) {
    thread_.sleep_until(due);
    const Ticks time = now();
    Writer* writer = current_writer();
    if (time >= due) due += ((time - due) / period + 1) * period;
    if (writer != nullptr && time > previous) {
      if (time - previous > longest_round) {
        writer->ring().count(Loss::kSampleLate, (time - previous) / period - 1);
        previous = time - period;
      }
      const std::lock_guard lock(reader_mutex_);
      threads.refresh_if_due(*reader_, *writer);
      threads.sample({previous, time, reader_->gil_holder()}, *reader_, *writer);
      previous = time;
    }
    flush_request_.serve([&] {
      if (writer != nullptr) threads.flush(*writer);
    });
  }
  if (Writer* writer = current_writer()) threads.flush(*writer);  // for the stream's last round
}

PythonStack PythonSource::read_own_stack(std::uint32_t tid) {
  std::unique_lock lock(reader_mutex_, std::defer_lock);
  for (int tries = 0; tries < 100 && !lock.try_lock(); ++tries) usleep(500);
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

void PythonSource::flush(Ticks deadline) {
  if (running_.load()) flush_request_.ask(thread_, deadline);
}

void PythonSource::after_fork() {
  own_stack_provider.store(nullptr);
  new (this) PythonSource;
}

}  // namespace contprof
