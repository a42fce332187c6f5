// These let contprof._training mark a framework's steps and phases.
#include <pybind11/stl.h>

#include "python/native/events.h"
#include "python/native/parts.h"
#include "recorder/ring/current.h"
#include "recorder/ring/span.h"

namespace contprof {

void define_training(pybind11::module_& module) {
  module.def("note_training_code", [](pybind11::handle code) { note_training_code(code.ptr()); });
  module.def("begin_step", [](std::uint64_t number) {
    if (Writer* writer = current_writer()) writer->begin_frameworks_step(number);
  });
  module.def("begin_phase", [](std::string_view name) {
    if (Writer* writer = current_writer()) writer->begin_phase(name);
  });
  // These two are for a loop whose steps are marked by an optimizer, or by the program.
  module.def("interrupt_steps", [](std::string_view phase) {
    Writer* writer = current_writer();
    const bool has_steps = writer != nullptr && writer->step_number();
    if (has_steps) writer->begin_phase(phase);
    return has_steps;
  });
  module.def("resume_steps", [] {
    if (Writer* writer = current_writer()) writer->end_phase();
  });
  module.def("end_training", [](bool was_abandoned) {
    note_training_code(nullptr);
    if (Writer* writer = current_writer()) writer->end_training(was_abandoned);
  });
  module.def("record_metric",
             [](std::string_view name, double value, std::optional<std::uint64_t> step) {
               record_counter(name, value, step);
             });
}

}  // namespace contprof
