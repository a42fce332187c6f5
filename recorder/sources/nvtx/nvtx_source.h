#pragma once

#include <atomic>

#include "recorder/source.h"
#include "recorder/status_text.h"

namespace contprof::nvtx {

// Records NVTX ranges and marks, as the tool that NVTX injects. A library whose first NVTX
// call came before there was a tool has settled for none, and cannot be reached.
class NvtxSource final : public Source {
 public:
  static NvtxSource& instance();
  // The program has used the recorder's API, which a library that only NVTX loaded has not.
  static bool exists();

  // For the next start.
  void set_wanted(bool wanted) { wanted_ = wanted; }
  // In this process, or before the fork that made it.
  bool has_ever_started() const { return has_ever_started_.load(); }

  std::string_view name() const override { return "nvtx"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void after_fork() override;

 private:
  NvtxSource();

  bool wanted_ = true;
  std::atomic<bool> has_ever_started_{false};
  StatusText status_{"off: stopped"};
};

}  // namespace contprof::nvtx
