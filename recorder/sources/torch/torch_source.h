// The TorchSource records ops, autograd nodes and record_function ranges, on all threads.
//
// In kAuto it touches torch only once told that its version is safe. Whoever knows the
// version calls set_verdict(), then start() again if recording has begun.
#pragma once

#include <optional>
#include <string>

#include "recorder/source.h"
#include "recorder/sources/torch/abi.h"
#include "recorder/sources/torch/op_notes.h"

namespace contprof::torch {

enum class TorchMode : std::uint8_t { kAuto, kTrust, kOff };

class TorchSource final : public Source {
 public:
  static TorchSource& instance();

  struct Settings {
    TorchMode mode = TorchMode::kAuto;
    bool shapes = false;
    bool memory_by_op = false;

    bool operator==(const Settings&) const = default;
  };

  void configure(const Settings& settings) { settings_ = settings; }
  // Why this torch is not safe, or empty text if it is.
  void set_verdict(std::string objection) { objection_ = std::move(objection); }

  std::string_view name() const override { return "torch"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void set_detail(bool on) override;
  void after_fork() override { status_.reset_after_fork(); }

 private:
  Settings settings_;
  std::optional<std::string> objection_;
  std::optional<RecordFunctionApi> api_;
  OpNoteKinds notes_;  // what the op callback that is registered adds
  // Separate, so that ops can be switched off alone. 0 if not registered.
  CallbackHandle op_callback_ = 0;
  CallbackHandle user_callback_ = 0;
  StatusText status_{"off: stopped"};
};

}  // namespace contprof::torch
