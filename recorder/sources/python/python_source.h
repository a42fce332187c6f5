// The PythonSource samples the stacks of all Python threads, from a thread that never takes the
// GIL.
//
// The Python layer gives it a reader that has passed its self-test, or the
// reason why there is none.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/background.h"
#include "recorder/ring/writer.h"
#include "recorder/source.h"
#include "recorder/sources/native_stacks/stacks.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

class PythonSource final : public Source {
 public:
  static PythonSource& instance();

  void use(std::shared_ptr<const InterpreterReader> reader) { checked_ = std::move(reader); }
  void refuse(std::string reason) { refusal_ = std::move(reason); }
  // With none, the rate follows the work.
  void set_rate(std::optional<double> hz) { hz_ = hz; }
  double present_rate() const { return rate_hz_.load(kRelaxed); }

  // For the thread that is about to fork, with the GIL.
  void before_fork();

  std::string_view name() const override { return "python"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void flush(Ticks deadline, Unfinished unfinished) override;
  void release_held(Ticks deadline) override;
  void after_fork() override;

 private:
  static void add_with_own_stack(Writer& writer, Record record);
  static void inspect(native_stacks::CapturedStacks& capture);
  // It is null unless stacks are sampled, and if the sampler does not let go of its own.
  std::unique_ptr<InterpreterReader> spare_reader();
  std::unique_lock<std::mutex> try_to_lock_reader();
  PythonStack read_own_stack(std::uint32_t tid);
  void run(std::optional<double> hz);

  std::mutex reader_mutex_;  // the sampler holds it for a round; the program's threads only try
  std::unique_ptr<InterpreterReader> reader_;
  std::shared_ptr<const InterpreterReader> checked_;  // each start works with a copy
  std::string refusal_;
  std::optional<double> hz_ = 0;
  std::atomic<double> rate_hz_{0};
  std::atomic<bool> running_{false};
  std::atomic<bool> dump_is_near_{false};
  BackgroundThread thread_;
  FlushRequest flush_request_;
  StatusText status_{"off: stopped"};
};

}  // namespace contprof
