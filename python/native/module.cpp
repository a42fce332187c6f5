#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <system_error>

#include "base/log.h"
#include "base/text.h"
#include "dump/ring_source.h"
#include "python/native/cpython.h"
#include "python/native/describe_interpreter.h"
#include "python/native/events.h"
#include "python/native/parts.h"
#include "recorder/ring/current.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/cuda/gpu_source.h"
#include "recorder/sources/heap/heap_source.h"
#include "recorder/sources/python/interpreter_reader.h"
#include "recorder/sources/python/python_source.h"
#include "runtime/runtime.h"
#include "runtime/sources.h"

namespace contprof {
namespace {

struct SamplerCheck {
  std::unique_ptr<InterpreterReader> reader;
  std::string refusal;  // if there is no reader
};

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

// Makes a reader, and tries it on the calling thread against what Python itself says.
// Needs the GIL, and a Python caller.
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

namespace py = pybind11;

// What start() would use. Throws as it would.
Options options_for(const Settings& settings) {
  Options options = Runtime::instance().options();
  apply(settings, options);
  return options;
}

void start_recording(const Settings& settings, const std::string& program,
                     const cuda::HostHints& hints) {
  SamplerCheck check = check_sampler();
  const auto prepare = [hints, refusal = check.refusal,
                        reader =
                            std::shared_ptr<const InterpreterReader>(std::move(check.reader))] {
    cuda::GpuSource::instance().set_hints(hints);
    PythonSource::instance().use(reader);
    PythonSource::instance().refuse(refusal);
    heap::HeapSource::instance().use(reader, reader != nullptr ? hook_small_objects : nullptr);
  };
  if (options_for(settings).gc) watch_collections();
  answer_for_gpu_retries();
  without_gil([&] { Runtime::instance().start(settings, program, prepare); });
}

bool wants_torch_trial() {
  return is_recording() && options_for({}).torch == torch::TorchMode::kAuto;
}

void attach_torch(const std::optional<std::string>& objection) {
  without_gil([&] {
    Runtime::instance().restart_source(torch::TorchSource::instance(), [&] {
      if (objection) torch::TorchSource::instance().set_verdict(*objection);
    });
  });
}

// For the check of an unknown torch.
std::vector<std::pair<std::string_view, std::string>> finished_events() {
  struct FinishedEvents final : EventSink {
    std::vector<std::pair<std::string_view, std::string>> events;
    void event(const Event& event) override {
      if ((event.flags & kUnfinished) != 0) return;
      events.emplace_back(traits(event.category).name, valid_utf8(event.name));
    }
  } collector;
  if (const auto session = Runtime::instance().session()) {
    RingSource(session->ring().view(), now(), now()).read(collector);
  }
  return std::move(collector.events);
}

void translate(std::exception_ptr error) {  // NOLINT(performance-unnecessary-value-param)
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::system_error& failure) {
    const auto arguments = py::make_tuple(failure.code().value(), valid_utf8(failure.what()));
    PyErr_SetObject(PyExc_OSError, arguments.ptr());
  }
}

void define_lifecycle(py::module_& module) {
  module.def("start", [](const Settings& settings, const std::string& program, bool await_torch,
                         const std::vector<std::string>& cupti_folders) {
    if (is_disabled()) return;
    start_recording(settings, program, {await_torch, cupti_folders});
  });
  module.def("stop", [](bool exiting) {
    without_gil([&] { Runtime::instance().stop(exiting ? Ending::kExit : Ending::kStop); });
  });
  module.def("suggest", [](Settings settings) {
    without_gil([&] { settings = Runtime::instance().suggest(settings); });
    return settings;
  });
  module.def("is_running", [] { return Runtime::instance().session() != nullptr; });
  module.def("job", [] { return py::bytes(options_for({}).job); });
  module.def("is_disabled", is_disabled);
  module.def("check_options", [](const Settings& settings) { options_for(settings); });
  module.def("option_help", [] {
    std::vector<std::tuple<std::string_view, std::string_view, std::string_view, bool>> help;
    for (const OptionSpec& spec : option_specs())
      help.emplace_back(spec.name, spec.meaning, spec.expects, spec.is_for_rule);
    return help;
  });
  module.def("stats", [] { return Runtime::instance().stats(); });
  module.def("say", [](const std::string& message) { say(message); });
  module.def("set_silent", set_silent);
}

void define_triggers(py::module_& module) {
  module.def("check_rule", [](const Settings& settings) { parse_rule(settings); });
  module.def("add_rule", [](const Settings& settings) {
    return Runtime::instance().add_rules(parse_rule(settings));
  });
  module.def("remove_rule", [](RuleId id) { Runtime::instance().remove_rules(id); });
  module.def("enter_slow", [] { return Runtime::instance().enter_slow(); });
  module.def("leave_slow", [](std::uint64_t token) { Runtime::instance().leave_slow(token); });

  py::class_<DumpResult>(module, "PendingDump", py::module_local())
      .def("wait", [](const DumpResult& result, int ms) -> std::optional<py::bytes> {
        auto status = std::future_status::timeout;
        without_gil([&] { status = result.wait_for(std::chrono::milliseconds(ms)); });
        if (status != std::future_status::ready) return std::nullopt;
        return py::bytes(result.get());
      });
  module.def("dump", [](const std::string& reason) {
    return Runtime::instance().dump({TriggerKind::kCall, reason});
  });
}

void define_sources(py::module_& module) {
  module.def("wants_torch_trial", wants_torch_trial);
  module.def("source_status",
             [](const std::string& name) { return statuses_of(all_sources())[name]; });
  module.def("attach_torch", attach_torch);
  module.def("wants_torch", [] { return options_for({}).torch != torch::TorchMode::kOff; });
  module.def("expect_torch", [] { cuda::torch_is_coming.store(true); });
  module.def("look_for_cupti",
             [] { without_gil([] { cuda::GpuSource::instance().reconcile_now(); }); });
  module.def("leave_cupti_to", [](const std::string& user, bool is_for_good) {
    without_gil([&] { cuda::GpuSource::instance().step_aside({user, is_for_good}); });
  });
  module.def("finished_events", finished_events);
  module.def("name_thread", [](std::uint32_t tid, const std::string& name) {
    Runtime::instance().name_thread(tid, name);
  });
}

}  // namespace

}  // namespace contprof

PYBIND11_MODULE(_native_in_main, module, pybind11::mod_gil_not_used()) {
  module.attr("__version__") = CONTPROF_VERSION;
  pybind11::register_local_exception_translator(contprof::translate);
  contprof::define_lifecycle(module);
  contprof::define_triggers(module);
  contprof::define_sources(module);
  contprof::define_process(module);
  contprof::define_process_groups(module);
  contprof::define_listeners(module);
  contprof::define_tools(module);
  contprof::define_torch_ranges(module);
  contprof::define_serving(module);
  contprof::define_training(module);
  contprof::define_interruptions(module);
  if (!contprof::add_span_type(module.ptr()) || !contprof::add_event_functions(module.ptr())) {
    throw pybind11::error_already_set();
  }
}

// pybind11 would wait for good for the GIL that a subinterpreter's thread holds already. From
// Python 3.13 this runs in the main interpreter, and only the module's slots in the importing one.
PyMODINIT_FUNC
PyInit__native() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  static constexpr auto kRefuseSubinterpreter = [](PyObject* /*module*/) {
    if (PyInterpreterState_Get() == PyInterpreterState_Main()) return 0;
    PyErr_SetString(PyExc_ImportError,
                    "contprof works only in the main interpreter; under mod_wsgi, set "
                    "WSGIApplicationGroup %{GLOBAL}");
    return -1;
  };
  if (kRefuseSubinterpreter(nullptr) != 0) return nullptr;
  PyObject* made = PyInit__native_in_main();
  static std::vector<PyModuleDef_Slot> slots;
  if (made == nullptr || !slots.empty()) return made;
  auto* definition = reinterpret_cast<PyModuleDef*>(made);
  slots.push_back({Py_mod_exec, reinterpret_cast<void*>(+kRefuseSubinterpreter)});
  for (const PyModuleDef_Slot* slot = definition->m_slots; slots.back().slot != 0; ++slot) {
    slots.push_back(*slot);
  }
  definition->m_slots = slots.data();
  return made;
}
