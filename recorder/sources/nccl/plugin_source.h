#pragma once

#include "recorder/source.h"
#include "recorder/status_text.h"

namespace contprof::nccl {

// Offers this library to NCCL as its profiler plugin. NCCL looks for one when the process makes
// its first communicator.
class PluginSource final : public Source {
 public:
  static PluginSource& instance();
  // A process that merely inherited the plugin's path accepts none.
  static bool accepts_communicator();

  // For the next start.
  void set_wanted(bool wanted) { wanted_ = wanted; }

  std::string_view name() const override { return "nccl_plugin"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool /*exiting*/) override { status_.set("off: stopped"); }
  bool has_unmeasured_cost() const override { return accepts_communicator(); }
  void after_fork() override;

 private:
  bool wanted_ = false;
  StatusText status_{"off: stopped"};
};

}  // namespace contprof::nccl
