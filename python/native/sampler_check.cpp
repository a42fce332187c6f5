#include "python/native/sampler_check.h"

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cmath>

#include "python/native/describe_interpreter.h"
#include "recorder/ring/thread_names.h"

namespace contprof {
namespace {

namespace py = pybind11;

bool agrees_on_stack(InterpreterReader& reader, Address state) {
  const auto threads = reader.threads();
  if (!threads) return false;
  const auto me =
      std::find_if(threads->begin(), threads->end(),
                   [state](const PythonThread& thread) { return thread.state == state; });
  PythonStack stack;
  if (me == threads->end() || me->tid != this_thread_id() || !reader.read_stack(*me, stack)) {
    return false;
  }
  // The innermost two are contprof's own, so their names hold no surprises.
  py::object frame = py::module_::import("sys").attr("_getframe")();
  for (int checked = 0; checked < 2; ++checked, frame = frame.attr("f_back")) {
    if (stack.frames.empty() || frame.is_none()) return false;
    const PythonFrame& read = stack.frames.back();
    if (read.line != frame.attr("f_lineno").cast<std::uint32_t>() ||
        read.code->function != frame.attr("f_code").attr("co_name").cast<std::string>()) {
      return false;
    }
    stack.frames.pop_back();
  }
  return true;
}

}  // namespace

SamplerCheck check_sampler() {
  InterpreterLayout layout{};
  if (const char* refusal = contprof_describe_interpreter(&layout)) return {nullptr, refusal};
  std::optional<OwnMemory> memory = OwnMemory::open();
  if (!memory) return {nullptr, "this sandbox allows neither process_vm_readv nor /proc/self/mem"};

  auto reader = std::make_unique<InterpreterReader>(layout, *memory);
  const auto state = reinterpret_cast<Address>(PyThreadState_Get());
  const auto interval_s = py::module_::import("sys").attr("getswitchinterval")().cast<double>();
  if (!reader->locate_thread_ids() || !reader->locate_gil(state, std::llround(interval_s * 1e6)) ||
      !agrees_on_stack(*reader, state)) {
    return {nullptr,
            "this interpreter is not laid out as the one that contprof was built for; install "
            "contprof from source"};
  }
  return {std::move(reader), {}};
}

}  // namespace contprof
