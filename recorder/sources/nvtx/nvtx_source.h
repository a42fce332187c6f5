// The NvtxSource records NVTX ranges and marks, as the tool that NVTX injects. A library whose
// first NVTX call came before there was a tool has settled for none, and cannot be reached.
#pragma once

#include <atomic>

#include "recorder/source.h"
#include "recorder/sources/nvtx/label.h"

namespace contprof::nvtx {

class NvtxSource final : public Source {
 public:
  static NvtxSource& instance();
  // The program has used the recorder's API, which a library that only NVTX loaded has not.
  static bool exists();

  // It applies from the next start.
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

// The functions that these give NVTX in place of its own are valid for the process's life.

// Each library that uses NVTX has a copy of it, and each copy asks once. False if it has no
// table for them.
bool install_callbacks(NvtxGetExportTableFunc_t get_export_table);
// The same for one of NVTX's extensions.
void install_extension(void* module_info);

// While off, they only keep count of levels and hand out handles.
void set_recording(bool on);

}  // namespace contprof::nvtx
