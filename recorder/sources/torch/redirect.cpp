#include "recorder/sources/torch/redirect.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <span>
#include <vector>

namespace contprof::torch {
namespace {
namespace imports {

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers

struct LoadedLibrary {
  const link_map* map = nullptr;
  std::span<const ElfW(Phdr)> segments;

  const ElfW(Phdr) * segment_at(std::uintptr_t address, ElfW(Word) type) const {
    for (const auto& segment : segments) {
      if (segment.p_type == type && address - map->l_addr - segment.p_vaddr < segment.p_memsz) {
        return &segment;
      }
    }
    return nullptr;
  }
};

LoadedLibrary describe(void* handle) {
  LoadedLibrary library;
  if (dlinfo(handle, RTLD_DI_LINKMAP, &library.map) != 0) return {};
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
    auto& wanted = *static_cast<LoadedLibrary*>(data);
    if (info->dlpi_addr != wanted.map->l_addr) return 0;
    wanted.segments = {info->dlpi_phdr, info->dlpi_phnum};
    return 1;
  };
  dl_iterate_phdr(visit, &library);
  return library;
}

bool is_import([[maybe_unused]] std::uint64_t type) {
#if defined(__x86_64__)
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
#elif defined(__aarch64__)
  return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
#else
  return false;
#endif
}

std::vector<void**> slots_of(const link_map& map, const char* symbol) {
  std::map<ElfW(Sxword), std::uintptr_t> tags;
  for (const auto* entry = map.l_ld; entry->d_tag != DT_NULL; ++entry) {
    tags[entry->d_tag] = entry->d_un.d_ptr;
  }
  // glibc has added the load address to these already, and other loaders have not.
  const auto address = [&](int tag) {
    return tags[tag] + (tags[tag] < map.l_addr ? map.l_addr : 0);
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  std::vector<void**> slots;
  for (const auto& [table, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const auto* first = reinterpret_cast<const ElfW(Rela)*>(address(table));
    for (const auto& entry : std::span(first, tags[bytes] / sizeof *first)) {
      if (is_import(ELF64_R_TYPE(entry.r_info)) &&
          std::strcmp(names + symbols[ELF64_R_SYM(entry.r_info)].st_name, symbol) == 0) {
        slots.push_back(reinterpret_cast<void**>(map.l_addr + entry.r_offset));
      }
    }
  }
  return slots;
}

bool overwrite(const LoadedLibrary& library, void** slot, void* value) {
  const auto address = reinterpret_cast<std::uintptr_t>(slot);
  const std::uintptr_t page_bytes = getpagesize();
  const std::uintptr_t page = address / page_bytes * page_bytes;
  const auto* loaded = library.segment_at(address, PT_LOAD);
  if (loaded == nullptr || loaded->p_flags != (PF_R | PF_W)) return false;
  // The loader seals the pages that end within this segment.
  const bool is_sealed = library.segment_at(page + page_bytes - 1, PT_GNU_RELRO) != nullptr;
  if (mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) {
    return false;
  }
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (is_sealed) mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ);
  return true;
}

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace imports
}  // namespace

bool redirect_calls(const char* library, const char* symbol, void* replacement,
                    std::atomic<void*>& original) {
  if (original.load() != nullptr) return true;
  // Never closed, so that the library stays.
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  const imports::LoadedLibrary found =
      handle != nullptr ? imports::describe(handle) : imports::LoadedLibrary{};
  if (found.segments.empty()) return false;
  const std::vector<void**> slots = imports::slots_of(*found.map, symbol);
  if (slots.empty()) return false;

  // Until its first use a slot leads back into the library, to code that would overwrite it.
  void* target = __atomic_load_n(slots.front(), __ATOMIC_ACQUIRE);
  if (found.segment_at(reinterpret_cast<std::uintptr_t>(target), PT_LOAD) != nullptr) {
    target = dlsym(RTLD_DEFAULT, symbol);
    if (target == nullptr) target = dlsym(handle, symbol);
  }
  if (target == nullptr) return false;
  original.store(target);
  std::size_t changed = 0;
  for (void** slot : slots) changed += imports::overwrite(found, slot, replacement) ? 1 : 0;
  if (changed == 0) original.store(nullptr);
  return changed != 0;
}

void restore_calls(const char* library, const char* symbol, std::atomic<void*>& original) {
  std::atomic<void*> replaced{nullptr};
  redirect_calls(library, symbol, original.exchange(nullptr), replaced);
}

}  // namespace contprof::torch
