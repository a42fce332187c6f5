#include <pybind11/stl.h>

#include <tuple>

#include "base/text.h"
#include "python/native/parts.h"
#include "recorder/ring/ring_search.h"
#include "runtime/changes.h"
#include "runtime/runtime.h"
#include "triggers/job/remote.h"

namespace contprof {
namespace {

// For each process: who it is, whether it obeyed, and what it said.
std::vector<std::tuple<std::string, bool, std::string>> control(
    pid_t pid, bool whole_job, const std::vector<std::string>& words) {
  check_change(words);
  FoundRings found = find_rings(usual_ring_folders(), pid);
  std::erase_if(found.rings, [](const auto& ring) { return !ring->is_alive(); });
  const RingFiles rings = select_rings(std::move(found.rings), pid, whole_job);
  if (rings.empty()) throw std::runtime_error(explain_no_ring(pid, found.unreadable));
  std::vector<std::tuple<std::string, bool, std::string>> answers;
  for (const Answer& answer : send_command(rings, words)) {
    answers.emplace_back(printable(describe_process(answer.from->header())), answer.obeyed,
                         valid_utf8(answer.text));
  }
  return answers;
}

}  // namespace

void define_tools(pybind11::module_& module) {
  module.def("control", control);
  module.def("printable", [](const std::string& text) { return printable(text); });
  module.def("format_bytes", format_bytes);
  module.def("room_for_rings", [] { return room_for_rings(std::string(kSharedMemory)); });
  module.def("is_in_small_memory", [](const std::string& folder) {
    return is_in_small_memory(folder, std::string(kSharedMemory));
  });
  module.def("buffer", [] {
    const Options options = Runtime::instance().options();
    return std::pair(options.buffer, options.buffer_is_default);
  });
  module.def("folders", [] {
    Options options = Runtime::instance().options();
    make_paths_absolute(options);
    return std::map<std::string, pybind11::bytes>{{"ring_dir", options.ring_dir},
                                                  {"dump_dir", options.dump_dir},
                                                  {"stream_dir", options.stream_dir}};
  });
}

}  // namespace contprof
