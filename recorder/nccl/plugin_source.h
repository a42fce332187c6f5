#pragma once

#include "recorder/source.h"
#include "recorder/status_text.h"

namespace contprof::nccl {

enum class PluginMode : std::uint8_t { kOff, kUnlessHarmful, kOn };

// Offers this library to NCCL as its profiler plugin. NCCL looks for one when the process makes
// its first communicator.
class PluginSource final : public Source {
 public:
  static PluginSource& instance();
  // `hazard` is what is known against this NCCL, if anything. A process that merely inherited
  // the plugin's path accepts none.
  static bool accepts_communicator(std::string_view hazard);

  // For the next start.
  void set_mode(PluginMode mode) { mode_ = mode; }

  std::string_view name() const override { return "nccl_plugin"; }
  std::string status() const override;
  void start() override;
  void stop(bool /*exiting*/) override { status_.set("off: stopped"); }
  void after_fork() override;

 private:
  PluginMode mode_ = PluginMode::kOff;
  StatusText status_{"off: stopped"};
  StatusText refusal_{""};
};

}  // namespace contprof::nccl
