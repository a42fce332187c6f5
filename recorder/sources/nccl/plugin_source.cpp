#include "recorder/sources/nccl/plugin_source.h"

#include <dlfcn.h>

#include <array>

#include "base/file.h"
#include "base/text.h"
#include "recorder/ring/current.h"
#include "recorder/sources/nccl/plugin.h"
#include "recorder/tool_variables.h"

namespace contprof::nccl {
namespace {

constexpr const char* kPluginVariable = "NCCL_PROFILER_PLUGIN";
constexpr const char* kDefaultPlugin = "libnccl-profiler.so";

// As of the last start. It outlasts a pause, and passes to a forked child, whose ring may not
// exist until its first call.
constinit std::atomic<bool> offered{false};

// Without loading it. The loader reports no error for a library that it finds but has not loaded.
bool loader_would_find(const char* name) {
  dlerror();
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr) dlclose(library);
  return library != nullptr || dlerror() == nullptr;
}

// NCCL would prefer the variable to any of these.
std::string plugin_set_elsewhere() {
  if (!variable_text(kPluginVariable).empty()) return {};
  const std::string chosen = variable_text("NCCL_CONF_FILE");
  const std::array<std::string, 2> files{
      chosen.empty() ? variable_text("HOME") + "/.nccl.conf" : chosen, "/etc/nccl.conf"};
  for (const std::string& file : files) {
    if (('\n' + read_small_file(file)).find("\nNCCL_PROFILER_PLUGIN=") != std::string::npos) {
      return printable(file) + " sets " + kPluginVariable;
    }
  }
  return loader_would_find(kDefaultPlugin) ? std::string("NCCL is left to ") + kDefaultPlugin : "";
}

}  // namespace

PluginSource& PluginSource::instance() {
  static auto* const source = new PluginSource;
  return *source;
}

bool PluginSource::accepts_communicator() { return offered.load() && is_recording(); }

void PluginSource::start() {
  std::string why_not = wanted_ ? plugin_set_elsewhere() : "nccl_plugin=off";
  if (why_not.empty()) why_not = claim_variable(kPluginVariable, "NCCL");
  offered.store(why_not.empty());
  status_.set(why_not.empty() ? "on" : "off: " + why_not);
}

void PluginSource::after_fork() {
  abandon_communicators_after_fork();
  status_.reset_after_fork();
}

}  // namespace contprof::nccl
