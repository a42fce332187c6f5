#include "recorder/sources/heap/malloc_hooks.h"

#include <dlfcn.h>

#include <algorithm>
#include <climits>

#include "base/text.h"
#include "recorder/ring/shared_bytes.h"
#include "recorder/sources/heap/samples.h"
#include "recorder/sources/torch/allocators.h"

namespace contprof::heap {
namespace {
namespace c_library {

enum Function : std::size_t {
  kFree,
  kMalloc,
  kCalloc,
  kRealloc,
  kPosixMemalign,
  kAlignedAlloc,
  kMemalign
};
constexpr std::array<std::string_view, 7> kNames{
    "free", "malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "memalign"};
constinit std::array<std::atomic<void*>, kNames.size()> targets{};
std::atomic<bool> are_hooked{false};

template <typename Hook>
Hook* target(Function function, Hook* /*of_this_type*/) {
  return reinterpret_cast<Hook*>(targets[function].load(kRelaxed));
}

void hook_free(void* block) {
  note_free(block);
  target(kFree, hook_free)(block);
}

void* hook_malloc(std::size_t bytes) {
  void* block = target(kMalloc, hook_malloc)(bytes);
  note_allocation(block, bytes, __builtin_return_address(0));
  return block;
}

void* hook_calloc(std::size_t count, std::size_t bytes) {
  void* block = target(kCalloc, hook_calloc)(count, bytes);
  note_allocation(block, count * bytes, __builtin_return_address(0));
  return block;
}

void* hook_realloc(void* old, std::size_t bytes) {
  note_free(old);
  void* block = target(kRealloc, hook_realloc)(old, bytes);
  note_allocation(block, bytes, __builtin_return_address(0));
  return block;
}

int hook_posix_memalign(void** block, std::size_t alignment, std::size_t bytes) {
  const int error = target(kPosixMemalign, hook_posix_memalign)(block, alignment, bytes);
  if (error == 0) note_allocation(*block, bytes, __builtin_return_address(0));
  return error;
}

template <Function function>
void* hook_aligned(std::size_t alignment, std::size_t bytes) {
  void* block = target(function, hook_aligned<function>)(alignment, bytes);
  note_allocation(block, bytes, __builtin_return_address(0));
  return block;
}

void* hook_of(std::size_t function) {
  const auto address = [](auto* hook) { return reinterpret_cast<void*>(hook); };
  return std::array{address(hook_free),
                    address(hook_malloc),
                    address(hook_calloc),
                    address(hook_realloc),
                    address(hook_posix_memalign),
                    address(hook_aligned<kAlignedAlloc>),
                    address(hook_aligned<kMemalign>)}[function];
}

// A program that takes a function's address stands in for it, with a stub that goes through the
// program's own slot. A hook that called the stub would call itself. The function is then that of
// the first library to define it.
void* definition_of(const char* name, const std::vector<std::string>& libraries) {
  const auto defined_in = [](void* function) -> std::optional<std::string> {
    Dl_info info{};
    void* symbol = nullptr;
    const bool is_found =
        dladdr1(function, &info, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr;
    if (!is_found || static_cast<const ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF) return {};
    return info.dli_fname;
  };
  if (void* function = dlsym(RTLD_DEFAULT, name); defined_in(function)) return function;
  for (const std::string& path : libraries) {
    void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* function = dlsym(library, name);
    dlclose(library);
    if (defined_in(function) == path) return function;
  }
  return nullptr;
}

// These stay for good, like those of memory_by_op, which may be on top of them. They are needed
// because torch has an allocator of its own on aarch64.
std::atomic<void*> torchs_allocate{nullptr};
std::atomic<void*> torchs_free{nullptr};
std::atomic<const void*> inside_torch{nullptr};

void* hook_torchs_allocate(std::size_t bytes) {
  void* block = reinterpret_cast<decltype(&hook_torchs_allocate)>(torchs_allocate.load())(bytes);
  note_allocation(block, bytes, inside_torch.load(kRelaxed));
  return block;
}

void hook_torchs_free(void* block) {
  note_free(block);
  reinterpret_cast<decltype(&hook_torchs_free)>(torchs_free.load())(block);
}

struct Listed {
  std::uint64_t generation = 0;
  std::uintptr_t base = 0;
  std::uintptr_t end = 0;
  std::array<char, PATH_MAX> path{};
  Imports imports;
};

// One at a time, since its tables may have to be paged in, and a fork waits meanwhile.
std::optional<Listed> list_library(std::size_t index) {
  std::optional<Listed> listed;
  for_each_library([&](const LoadedLibrary& loaded) {
    if (index-- != 0) return;
    listed = {loaded.generation(), loaded.base(), loaded.end(), padded<PATH_MAX>(loaded.path()),
              loaded.contains(&targets) ? Imports() : loaded.imports(kNames)};
  });
  return listed;
}

}  // namespace c_library
}  // namespace

void MallocHooks::list_libraries() {
  std::map<std::uintptr_t, Library> known = std::exchange(libraries_, {});
  std::vector<std::string> paths;
  while (const std::optional<c_library::Listed> listed = c_library::list_library(paths.size())) {
    if (paths.empty()) generation_ = listed->generation;
    Library& library = libraries_[listed->end];
    library = {
        std::string(base_name(paths.emplace_back(unpadded(listed->path)))), listed->base, {}};
    bool has_tensors = false;
    if (library.name == torch::kAllocatorLibrary) {
      c_library::inside_torch.store(listed->imports.empty() ? nullptr : listed->imports[0].slot);
      has_tensors =
          torch::redirect_cpu_allocator(c_library::hook_torchs_allocate, c_library::torchs_allocate,
                                        c_library::hook_torchs_free, c_library::torchs_free);
    }
    // Another library may have come in the place of one that has gone, so the slots are read anew.
    const std::vector<Slot>& old = known[listed->end].slots;
    for (const Import& import : listed->imports) {
      // The allocator's calls to itself are left alone, and tensors are not sampled twice.
      if (import.is_defined || (has_tensors && import.symbol == c_library::kPosixMemalign))
        continue;
      library.slots.push_back({import, std::ranges::any_of(old, [&](const Slot& slot) {
                                 return slot.is_hooked && slot.import.slot == import.slot;
                               })});
    }
  }
  for (std::size_t i = 0; i < c_library::kNames.size(); ++i) {
    if (c_library::targets[i].load() == nullptr)
      c_library::targets[i].store(c_library::definition_of(c_library::kNames[i].data(), paths));
  }
  // A library is listed before it is relocated. This waits for the loader's lock, and so for that.
  Dl_info unused{};
  dladdr(&c_library::targets, &unused);
}

bool MallocHooks::for_each_slot(const std::function<void(const LoadedLibrary&, Slot&)>& visit) {
  for (int tries = 0; tries < 3; ++tries, list_libraries()) {
    bool is_current = true;
    for_each_library([&](const LoadedLibrary& loaded) {
      const auto known = libraries_.find(loaded.end());
      is_current = loaded.generation() == generation_;
      if (!is_current || known == libraries_.end()) return;
      for (Slot& slot : known->second.slots) visit(loaded, slot);
    });
    if (is_current) return true;
  }
  return false;
}

MallocHooks::Outcome MallocHooks::install() {
  Outcome outcome;
  int lead = 0;  // of our slots over those of others
  c_library::are_hooked.store(true);
  for_each_slot([&](const LoadedLibrary& library, Slot& slot) {
    void* const hook = c_library::hook_of(slot.import.symbol);
    void* const target = c_library::targets[slot.import.symbol].load();
    void* const seen = __atomic_load_n(slot.import.slot, __ATOMIC_RELAXED);
    outcome.was_displaced |= slot.is_hooked && seen != hook;
    slot.is_hooked = seen == hook || (seen == target && target != nullptr &&
                                      library.replace(slot.import.slot, target, hook));
    if (slot.import.symbol == c_library::kMalloc && !library.contains(seen))
      lead += slot.is_hooked ? 1 : -1;
  });
  outcome.has_rival = lead < 0;
  return outcome;
}

void MallocHooks::remove() {
  c_library::are_hooked.store(!for_each_slot([](const LoadedLibrary& library, Slot& slot) {
    void* const hook = c_library::hook_of(slot.import.symbol);
    if (__atomic_load_n(slot.import.slot, __ATOMIC_RELAXED) == hook)
      library.replace(slot.import.slot, hook, c_library::targets[slot.import.symbol].load());
    slot.is_hooked = false;
  }));
}

bool MallocHooks::are_installed() { return c_library::are_hooked.load(); }

std::string MallocHooks::library_at(std::uintptr_t address) const {
  const auto found = libraries_.upper_bound(address);
  if (found == libraries_.end() || address < found->second.base) return {};
  return found->second.name.empty() ? program_invocation_short_name : found->second.name;
}

}  // namespace contprof::heap
