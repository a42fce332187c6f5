// Lets a Python thread take the recorder's lines, to pass them to `logging`.
#include <pybind11/stl.h>

#include "base/log_queue.h"
#include "python/native/parts.h"
#include "python/native/without_gil.h"

namespace contprof {
namespace {

// The program's threads are never held up, and one that has the GIL would wait in vain.
bool is_outside_python() { return PyGILState_GetThisThreadState() == nullptr; }

// The line stays in the queue, where it can still go to stderr if the GIL never comes back.
bool wait_for_log_line(int ms) {
  bool arrived = false;
  without_gil([&] { arrived = log_queue().wait_for_line(std::chrono::milliseconds(ms)); });
  return arrived;
}

}  // namespace

void define_log_listener(pybind11::module_& module) {
  module.def("open_log", [] { log_queue().open(is_outside_python); });
  module.def("close_log", [] { log_queue().close(); });
  module.def("wait_for_log_line", wait_for_log_line);
  module.def("take_log_line", [] { return log_queue().take(); });
  module.def("log_line_done", [] { log_queue().done(); });
  module.def("spill_log", [] { log_queue().spill(); });
}

}  // namespace contprof
