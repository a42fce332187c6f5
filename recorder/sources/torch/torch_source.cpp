#include "recorder/sources/torch/torch_source.h"

#include <utility>

#include "base/log.h"
#include "recorder/sources/torch/allocators.h"
#include "recorder/sources/torch/observer.h"
#include "recorder/sources/torch/op_switch.h"

namespace contprof::torch {
namespace {

std::string status_with(OpNoteKinds wanted, OpNoteKinds granted) {
  const auto list = [](bool shapes, bool memory) {
    return std::string(shapes ? "shapes" : "") + (shapes && memory ? " and " : "") +
           (memory ? "memory_by_op" : "");
  };
  std::string on = granted.any() ? "on, with " + list(granted.shapes, granted.memory) : "on";
  if (granted == wanted) return on;
  const std::string missing =
      "without " + list(wanted.shapes != granted.shapes, wanted.memory != granted.memory) +
      ", as this build of torch is new to contprof; upgrade contprof";
  say_once("torch ops are recorded " + missing);
  return on + ", " + missing;
}

}  // namespace

TorchSource& TorchSource::instance() {
  static auto* const source = new TorchSource;
  return *source;
}

void TorchSource::start() {
  // A forked child still has its parent's callbacks.
  const auto turn_off = [this](const std::string& reason) {
    stop(/*exiting=*/false);
    status_.set("off: " + reason);
  };
  if (settings_.mode == TorchMode::kOff) return turn_off("torch=off");
  void* library = loaded_libtorch();
  if (library == nullptr) return turn_off("torch is not loaded");
  if (settings_.mode == TorchMode::kAuto && !objection_) {
    return turn_off("torch's version is unchecked; set torch=trust");
  }
  std::string objection = settings_.mode == TorchMode::kAuto ? *objection_ : "";
  if (objection.empty() && !api_) {
    api_ = find_api(library);
    if (api_ && prepare_op_switch(*api_)) {
      prepare_observer(*api_);
    } else {
      api_.reset();
      objection = "this torch has no RecordFunction interface that contprof knows";
    }
  }
  if (!objection.empty()) {
    say_once("torch ops are not recorded: " + objection);
    return turn_off(objection);
  }

  const OpNoteKinds wanted{settings_.shapes, settings_.memory_by_op};
  if (wanted != notes_) stop(/*exiting=*/false);
  notes_ = turn_on_op_notes(wanted, library, *api_);
  if (is_gpu_memory_wanted) listen_to_gpu_allocator();
  if (op_callback_ == 0) {
    op_callback_ = api_->add_global_callback(op_observer(notes_));
    user_callback_ = api_->add_global_callback(user_scope_observer());
  }
  adopt_observer(*api_, op_callback_);
  status_.set(status_with(wanted, notes_));
}

void TorchSource::stop(bool exiting) {
  status_.set("off: stopped");
  release_observer(exiting);
  if (op_callback_ == 0 || exiting) return;
  turn_off_op_notes();
  api_->remove_callback(std::exchange(op_callback_, 0));
  api_->remove_callback(std::exchange(user_callback_, 0));
}

void TorchSource::set_detail(bool on) { switch_ops(on); }

}  // namespace contprof::torch
