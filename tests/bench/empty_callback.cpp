// A RecordFunction observer that does nothing: the least that any observer can cost.
#include "recorder/sources/torch/abi.h"

namespace torch = contprof::torch;

extern "C" __attribute__((visibility("default"))) bool set_empty_callback(bool on) {
  static const std::optional<torch::RecordFunctionApi> api =
      torch::find_api(torch::loaded_libtorch());
  static torch::CallbackHandle handle = 0;
  if (!api) return false;
  if (on) {
    torch::RecordFunctionCallback callback{
        [](const torch::RecordFunction&) { return torch::ContextPointer(); },
        [](const torch::RecordFunction&, torch::ObserverContext*) {}};
    callback.scopes.fill(true);
    handle = api->add_global_callback(callback);
  } else {
    api->remove_callback(handle);
  }
  return true;
}
