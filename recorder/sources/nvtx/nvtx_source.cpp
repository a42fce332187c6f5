#include "recorder/sources/nvtx/nvtx_source.h"

#include "recorder/sources/nvtx/callbacks.h"
#include "recorder/tool_variables.h"

namespace contprof::nvtx {
namespace {

constinit std::atomic<bool> is_built{false};

}  // namespace

NvtxSource::NvtxSource() { is_built.store(true); }

NvtxSource& NvtxSource::instance() {
  static auto* const source = new NvtxSource;
  return *source;
}

bool NvtxSource::exists() { return is_built.load(); }

void NvtxSource::start() {
  has_ever_started_.store(true);
  const std::string why_not =
      wanted_ ? claim_variable("NVTX_INJECTION64_PATH", "NVTX") : "nvtx=off";
  set_recording(why_not.empty());
  status_.set(why_not.empty() ? "on" : "off: " + why_not);
}

// The variable stays, so that a library that first calls NVTX now is there for the next start.
void NvtxSource::stop(bool /*exiting*/) {
  set_recording(false);
  status_.set("off: stopped");
}

void NvtxSource::after_fork() {
  set_recording(false);
  status_.reset_after_fork();
}

}  // namespace contprof::nvtx
