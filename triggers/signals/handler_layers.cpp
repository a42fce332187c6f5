#include "triggers/signals/handler_layers.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "recorder/ring/thread_names.h"

namespace contprof {
namespace {

constexpr std::size_t kLayers = 8;

struct Layers {
  std::array<ChainedAction, kLayers> underneath;
  std::size_t used;
  const ChainedAction* latest;
  std::atomic<LayerHandler> handler;
};

std::array<Layers, NSIG> layers_of{};

template <std::size_t layer>
void enter_layer(int signal, siginfo_t* info, void* context) {
  layers_of[signal].handler.load()(signal, info, context, layers_of[signal].underneath[layer]);
}

constexpr auto kEntrances = []<std::size_t... layer>(std::index_sequence<layer...>) {
  return std::array{enter_layer<layer>...};
}
(std::make_index_sequence<kLayers>());

// kLayers if it is not ours.
std::size_t layer_of(const struct sigaction& action) {
  return std::find(kEntrances.begin(), kEntrances.end(), action.sa_sigaction) - kEntrances.begin();
}

bool is_in_interpreter(const struct sigaction& action) {
  Dl_info handler{};
  Dl_info interpreter{};
  return action.sa_handler != SIG_DFL &&
         dladdr(reinterpret_cast<void*>(action.sa_handler), &handler) != 0 &&
         dladdr(dlsym(RTLD_DEFAULT, "Py_IsInitialized"), &interpreter) != 0 &&
         handler.dli_fbase == interpreter.dli_fbase;
}

}  // namespace

struct sigaction action_of(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  return action;
}

const ChainedAction* under_front_layer(int signal) {
  const std::size_t layer = layer_of(action_of(signal));
  return layer != kLayers ? &layers_of[signal].underneath[layer] : nullptr;
}

void ChainedAction::call(int signal, siginfo_t* info, void* context) const {
  if (!is_function()) return;
  (action.sa_flags & SA_SIGINFO) != 0 ? action.sa_sigaction(signal, info, context)
                                      : action.sa_handler(signal);
}

void go_in_front(int signal, LayerHandler handler, unsigned dropped_flags) {
  const struct sigaction current = action_of(signal);
  if (layer_of(current) != kLayers || current.sa_handler == SIG_IGN) return;

  Layers& layers = layers_of[signal];
  layers.handler.store(handler);
  std::size_t layer = 0;
  while (layer < layers.used && layers.underneath[layer].action.sa_handler != current.sa_handler)
    ++layer;
  if (layer == kLayers) return;
  if (layer == layers.used) {
    layers.underneath[layers.used++] = {current, is_in_interpreter(current), layers.latest};
  }
  layers.latest = &layers.underneath[layer];

  struct sigaction ours = current;  // its handler may count on its mask and flags
  ours.sa_sigaction = kEntrances[layer];
  if (!layers.underneath[layer].is_function()) ours.sa_flags = SA_RESTART | SA_ONSTACK;
  ours.sa_flags = static_cast<int>((ours.sa_flags | SA_SIGINFO) & ~dropped_flags);
  struct sigaction replaced {};
  sigaction(signal, &ours, &replaced);
  // The program set a handler between our two calls.
  if (replaced.sa_handler != current.sa_handler) sigaction(signal, &replaced, nullptr);
}

void step_back(int signal) {
  if (const ChainedAction* next = under_front_layer(signal))
    sigaction(signal, &next->action, nullptr);
}

bool is_self_raised(const siginfo_t* info) {
  return info != nullptr && info->si_code == SI_TKILL && info->si_pid == getpid();
}

void die_by_default(int signal, siginfo_t* info) {
  struct sigaction plain {};
  plain.sa_handler = SIG_DFL;
  sigaction(signal, &plain, nullptr);
  if (info == nullptr ||
      syscall(SYS_rt_tgsigqueueinfo, getpid(), this_thread_id(), signal, info) != 0) {
    static_cast<void>(raise(signal));
  }
}

}  // namespace contprof
