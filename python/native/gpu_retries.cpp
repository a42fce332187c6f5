#include <Python.h>
#include <pthread.h>

#include <atomic>
#include <bit>

#include "python/native/parts.h"
#include "recorder/sources/torch/allocators.h"

namespace contprof {
namespace {

// A bit for each device. While any is set a call is pending, and the interpreter's queue is short.
std::atomic<std::uint64_t> devices_asked_for_retries{0};

// Only for a device that has allocated, so this never initialises CUDA. It runs no bytecode,
// in which a KeyboardInterrupt could be raised and lost.
int read_retries_from_torch(void* /*unused*/) {
  const std::uint64_t devices = devices_asked_for_retries.exchange(0);
  // An event loop must not wait, holding the GIL, for a model's thread that is in cudaFree.
  if (!torch::this_thread_uses_gpu_allocator()) return 0;
  PyObject* module = Py_XNewRef(PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C"));
  for (auto left = devices; left != 0; left &= left - 1) {
    const int device = std::countr_zero(left);
    PyObject* all =
        module != nullptr ? PyObject_CallMethod(module, "_cuda_memoryStats", "i", device) : nullptr;
    PyObject* value = all != nullptr ? PyMapping_GetItemString(all, "num_alloc_retries") : nullptr;
    const long long retries = value != nullptr ? PyLong_AsLongLong(value) : -1;
    if (retries >= 0) torch::set_gpu_retries(device, retries);
    Py_XDECREF(value);
    Py_XDECREF(all);
    PyErr_Clear();
  }
  Py_XDECREF(module);
  return 0;
}

}  // namespace

void answer_for_gpu_retries() {
  // A child inherits pending calls, and maybe the allocator's lock, held for good.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { devices_asked_for_retries.store(0); });
  torch::ask_for_gpu_retries.store([](int device) {
    if (Py_IsInitialized() == 0) return true;
    if (devices_asked_for_retries.fetch_or(std::uint64_t{1} << device) != 0) return true;
    if (Py_AddPendingCall(read_retries_from_torch, nullptr) == 0) return true;
    devices_asked_for_retries.store(0);
    return false;
  });
}

}  // namespace contprof
