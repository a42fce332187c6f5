#include "recorder/sources/torch/future_abi.h"

#include <memory>
#include <string_view>
#include <typeinfo>

#include "base/dynamic_library.h"
#include "base/log.h"

namespace contprof::future_abi {
namespace {

// Torch frees the list of callbacks, and the program may have replaced its allocator.
void* (*torch_new)(std::size_t) = nullptr;
void (*torch_delete)(void*) = nullptr;

bool is_future(const Future& future) {
  const auto* type = static_cast<const std::type_info*>(future.virtuals[-1]);
  return std::string_view(type->name()) == "N3c106ivalue6FutureE" && future.completed.load() <= 1 &&
         future.references.load() != 0 && future.type[0] != nullptr;
}

// Under its lock.
bool has_list(const Future& future) {
  constexpr std::uintptr_t kMostBytes = sizeof(Callback) << 10;
  const auto bytes_to = [&](const Callback* place) {
    return reinterpret_cast<std::uintptr_t>(place) -
           reinterpret_cast<std::uintptr_t>(future.callbacks_begin);
  };
  const std::uintptr_t used = bytes_to(future.callbacks_end);
  const std::uintptr_t room = bytes_to(future.callbacks_limit);
  return used <= room && room <= kMostBytes && used % sizeof(Callback) == 0 &&
         room % sizeof(Callback) == 0;
}

// First in line, so that a dump of a failure comes before the program's own callbacks.
void prepend(Future& future, Callback callback) {
  const std::size_t count = future.callbacks_end - future.callbacks_begin + 1;
  auto* list = static_cast<Callback*>(torch_new(count * sizeof(Callback)));
  std::construct_at(list, std::move(callback));
  std::uninitialized_move(future.callbacks_begin, future.callbacks_end, list + 1);
  std::destroy(future.callbacks_begin, future.callbacks_end);
  torch_delete(future.callbacks_begin);
  future.callbacks_begin = list;
  future.callbacks_end = future.callbacks_limit = list + count;
}

}  // namespace

bool load(void* library) {
  const auto find_in = [](void* scope) {
    return find_symbol(scope, "_Znwm", torch_new) && find_symbol(scope, "_ZdlPv", torch_delete);
  };
  return find_in(RTLD_DEFAULT) || find_in(library);
}

bool add_callback(void* future, std::function<void(const Future&)> function) {
  if (future == nullptr) return false;
  Future& known = *static_cast<Future*>(future);
  const auto refuse = [] {
    say_once("the ends of collectives are not recorded: this torch's futures are new to contprof");
    return false;
  };
  if (!is_future(known)) return refuse();
  // The caller has the work, whose own reference keeps the future alive from here on.
  if (known.references.fetch_sub(1) == 1) {
    reinterpret_cast<void (*)(void*)>(known.virtuals[1])(future);
    return false;
  }
  std::unique_lock lock(known.mutex);
  if (known.completed.load() != 0) {
    lock.unlock();
    function(known);
    return true;
  }
  if (!has_list(known)) return refuse();
  prepend(known, {std::move(function)});
  return true;
}

}  // namespace contprof::future_abi
