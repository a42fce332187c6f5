// These tell the heap's sampler of small Python objects, which never reach malloc.
#include <Python.h>

#include "python/native/parts.h"
#include "recorder/imports.h"
#include "recorder/sources/heap/samples.h"

namespace contprof {
namespace {

// The hooks are set without the GIL, which a program may never give up, and so a word at a time.
// They keep the context, and any mixture of them and the interpreter's own functions works.
template <PyMemAllocatorDomain domain>
struct ObjectHooks {
  static inline PyMemAllocatorEx original{};  // set once

  static void* noted(void* block, std::size_t bytes) {
    heap::note_allocation(block, bytes, &PyCode_Type);
    return block;
  }
  static void* allocate(void* context, std::size_t bytes) {
    return noted(original.malloc(context, bytes), bytes);
  }
  static void* allocate_zeros(void* context, std::size_t count, std::size_t bytes) {
    return noted(original.calloc(context, count, bytes), count * bytes);
  }
  static void* resize(void* context, void* block, std::size_t bytes) {
    heap::note_free(block);
    return noted(original.realloc(context, block, bytes), bytes);
  }
  static void release(void* context, void* block) {
    heap::note_free(block);
    original.free(context, block);
  }

  // Other tools give their hooks a context. One that came later will put ours back when it leaves.
  static bool set(bool on) {
    PyMemAllocatorEx present{};
    PyMem_GetAllocator(domain, &present);
    if (present.malloc == allocate) {
      if (!on) PyMem_SetAllocator(domain, &original);
      return is_set = on;
    }
    if (!on || present.ctx != nullptr) return is_set;
    if (original.malloc == nullptr) original = present;
    if (present.malloc != original.malloc) return is_set;
    PyMemAllocatorEx hooks{nullptr, allocate, allocate_zeros, resize, release};
    PyMem_SetAllocator(domain, &hooks);
    return is_set = true;
  }

  static inline bool is_set = false;
};

// These only count, which tells fragmentation from native code's own memory.
struct ArenaHooks {
  static inline PyObjectArenaAllocator original{};  // set once

  static void* allocate(void* context, std::size_t bytes) {
    void* arena = original.alloc(context, bytes);
    if (arena != nullptr) heap::object_arena_bytes += static_cast<std::int64_t>(bytes);
    return arena;
  }
  static void release(void* context, void* arena, std::size_t bytes) {
    heap::object_arena_bytes -= static_cast<std::int64_t>(bytes);
    original.free(context, arena, bytes);
  }

  static void set(bool on) {
    PyObjectArenaAllocator present{};
    PyObject_GetArenaAllocator(&present);
    if (original.alloc == nullptr) original = present;
    PyObjectArenaAllocator hooks{original.ctx, allocate, release};
    if (present.alloc == (on ? original.alloc : allocate))
      PyObject_SetArenaAllocator(on ? &hooks : &original);
  }
};

}  // namespace

bool hook_small_objects(bool on) {
  if (Py_IsInitialized() == 0) return false;
  const ForksHeldOff held_off;  // the interpreter has a lock for its allocators
  ArenaHooks::set(on);
  const bool has_buffers = ObjectHooks<PYMEM_DOMAIN_MEM>::set(on);
  return ObjectHooks<PYMEM_DOMAIN_OBJ>::set(on) && has_buffers;
}

}  // namespace contprof
