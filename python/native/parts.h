// The parts of the module that have files of their own.
#pragma once

#include <pybind11/pybind11.h>

namespace contprof {

// Forks, exits, signals and uncaught exceptions.
void define_process(pybind11::module_& module);
// For torch.distributed's groups.
void define_process_groups(pybind11::module_& module);
// For on_dump callbacks.
void define_dump_feed(pybind11::module_& module);
// For `contprof ctl` and `contprof doctor`.
void define_tools(pybind11::module_& module);
void define_log_listener(pybind11::module_& module);
// For torch.compile and DataLoader.
void define_torch_ranges(pybind11::module_& module);
// For code that must hide its own errors, and none of the program's.
void define_interruptions(pybind11::module_& module);
// For torch's NCCL watchdog.
void define_watchdog(pybind11::module_& module);

}  // namespace contprof
