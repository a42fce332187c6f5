// The PluginSource offers this library to NCCL as its profiler plugin. NCCL looks for one when the
// process makes its first communicator.
#pragma once

#include "recorder/source.h"
#include "recorder/sources/nccl/abi.h"

namespace contprof::nccl {

class PluginSource final : public Source {
 public:
  static PluginSource& instance();
  // A process that merely inherited the plugin's path accepts none.
  static bool accepts_communicator();

  // It applies from the next start.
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

// NCCL calls these. Every one succeeds, as NCCL would log a failure or drop the plugin.

int init(void** context, std::uint64_t hash, int* mask, const char* name, int nodes, int ranks,
         int rank, void* logger) noexcept;
int start_event(void* context, void** handle, Description* description) noexcept;
int stop_event(void* handle) noexcept;
inline int record_state(void* /*handle*/, int /*state*/, void* /*arguments*/) noexcept { return 0; }
int finalize(void* context) noexcept;

inline constexpr Profiler kProfiler{"contprof", init,         start_event,
                                    stop_event, record_state, finalize};

}  // namespace contprof::nccl
