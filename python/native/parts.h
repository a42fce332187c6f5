// These are the parts of the module that have files of their own.
#pragma once

#include <pybind11/pybind11.h>

namespace contprof {

// Each define_ function adds the bindings of its file to the module.
void define_process(pybind11::module_& module);
void define_process_groups(pybind11::module_& module);
void define_listeners(pybind11::module_& module);
void define_tools(pybind11::module_& module);
void define_torch_ranges(pybind11::module_& module);
void define_serving(pybind11::module_& module);
void define_training(pybind11::module_& module);
void define_interruptions(pybind11::module_& module);

// Puts the recorder's function in gc.callbacks, unless it is there. Needs the GIL.
void watch_collections();

// Has the main thread read the CUDA allocator's retries from torch when they may have changed.
void answer_for_gpu_retries();

// This is a heap::HookObjects.
bool hook_small_objects(bool on);

}  // namespace contprof
