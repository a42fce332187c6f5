#include "python/native/parts.h"
#include "python/native/without_gil.h"
#include "recorder/sources/nccl/flight_recorder_source.h"
#include "recorder/sources/nccl/watchdog_hooks.h"
#include "recorder/sources/nccl/watchdog_source.h"
#include "runtime/runtime.h"

namespace contprof {
namespace {

void attach_watchdog(bool is_torch_known) {
  without_gil([&] {
    auto& watchdog = nccl::WatchdogSource::instance();
    Runtime::instance().restart_source(watchdog, [&] {
      if (is_torch_known) watchdog.set_torch_known();
    });
    Runtime::instance().restart_source(nccl::FlightRecorderSource::instance(), [] {});
  });
}

// A hook that was registered from Python would need the GIL. The conduit is pybind11's way to
// hand an object to another module, and gives None unless the type and the C++ ABI both match.
bool hook_aborts_of(const pybind11::object& backend) {
  const std::type_info* type = nccl::backend_type();
  if (type == nullptr) return false;
  const pybind11::object pointer = backend.attr("_pybind11_conduit_v1_")(
      pybind11::bytes(PYBIND11_PLATFORM_ABI_ID),
      pybind11::capsule(static_cast<const void*>(type), typeid(std::type_info).name()),
      pybind11::bytes("raw_pointer_ephemeral"));
  if (pointer.is_none()) return false;
  nccl::add_abort_hook(pointer.cast<pybind11::capsule>().get_pointer());
  return true;
}

}  // namespace

void define_watchdog(pybind11::module_& module) {
  module.def("attach_watchdog", attach_watchdog);
  module.def("hook_backend", hook_aborts_of);
}

}  // namespace contprof
