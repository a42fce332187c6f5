#include "recorder/imports.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace contprof {
namespace {
namespace loader {

bool is_import([[maybe_unused]] std::uint64_t type) {
#if defined(__x86_64__)
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
#elif defined(__aarch64__)
  return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
#else
  return false;
#endif
}

std::atomic<int> visits{0};
std::atomic<int> forks{0};

// The wait is bounded, since the forking thread may be the one that a visit waits for.
void before_fork() {
  forks.fetch_add(1);
  for (int waits = 0; visits.load() != 0 && waits < 10'000; ++waits) usleep(100);
}

// At load, since a fork that is under way would not run a handler that came later.
[[maybe_unused]] const int kRegistered = pthread_atfork(
    before_fork, [] { forks.fetch_sub(1); },
    [] {
      forks.store(0);
      visits.store(0);
    });

}  // namespace loader
}  // namespace

ForksHeldOff::ForksHeldOff() {
  while (loader::visits.fetch_add(1), loader::forks.load() != 0) {
    loader::visits.fetch_sub(1);
    usleep(100);
  }
}

ForksHeldOff::~ForksHeldOff() { loader::visits.fetch_sub(1); }

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers

const ElfW(Phdr) * LoadedLibrary::segment_at(const void* address, ElfW(Word) type) const {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - base();
  for (const auto& segment : std::span(info_.dlpi_phdr, info_.dlpi_phnum)) {
    if (segment.p_type == type && offset - segment.p_vaddr < segment.p_memsz) return &segment;
  }
  return nullptr;
}

std::uintptr_t LoadedLibrary::end() const {
  std::uintptr_t size = 0;
  for (const auto& segment : std::span(info_.dlpi_phdr, info_.dlpi_phnum))
    size = std::max(size, segment.p_vaddr + segment.p_memsz);
  return base() + size;
}

Imports LoadedLibrary::imports(std::span<const std::string_view> symbols) const {
  std::array<std::uintptr_t, DT_NUM> tags{};
  std::size_t relative = 0;
  for (const auto& segment : std::span(info_.dlpi_phdr, info_.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(base() + segment.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag > 0 && entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_ptr;
      if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
    }
  }
  // glibc has added the load address to these already, and other loaders have not.
  const auto address = [&](int tag) { return tags[tag] + (tags[tag] < base() ? base() : 0); };
  const auto* table = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  Imports found;
  for (const auto& [start, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const std::span entries(reinterpret_cast<const ElfW(Rela)*>(address(start)),
                            tags[bytes] / sizeof(ElfW(Rela)));
    // Most of a large library's entries are relative ones, which come first and name nothing.
    const std::size_t nameless = start == DT_RELA ? relative : 0;
    for (const auto& entry : entries.subspan(std::min(nameless, entries.size()))) {
      if (!loader::is_import(ELF64_R_TYPE(entry.r_info))) continue;
      const ElfW(Sym)& symbol = table[ELF64_R_SYM(entry.r_info)];
      const auto wanted = std::ranges::find(symbols, std::string_view(names + symbol.st_name));
      if (wanted == symbols.end() || found.size() == Imports::capacity()) continue;
      found.push_back({reinterpret_cast<void**>(base() + entry.r_offset),
                       static_cast<std::size_t>(wanted - symbols.begin()),
                       symbol.st_shndx != SHN_UNDEF});
    }
  }
  return found;
}

bool LoadedLibrary::replace(void** slot, void* expected, void* value) const {
  const std::uintptr_t page_bytes = getpagesize();
  char* page =
      reinterpret_cast<char*>(reinterpret_cast<std::uintptr_t>(slot) / page_bytes * page_bytes);
  const auto* loaded = segment_at(slot, PT_LOAD);
  if (loaded == nullptr || loaded->p_flags != (PF_R | PF_W)) return false;
  // The loader seals the pages that end within this segment.
  const bool is_sealed = segment_at(page + page_bytes - 1, PT_GNU_RELRO) != nullptr;
  if (mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
  const bool is_replaced = __atomic_compare_exchange_n(slot, &expected, value, false,
                                                       __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
  if (is_sealed) mprotect(page, page_bytes, PROT_READ);
  return is_replaced;
}

// NOLINTEND(performance-no-int-to-ptr)

void for_each_library(const std::function<void(const LoadedLibrary&)>& visit) {
  const ForksHeldOff held_off;
  const auto* call = &visit;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
        (**static_cast<decltype(call)*>(data))(LoadedLibrary(*info));
        return 0;
      },
      &call);
}

bool redirect_calls(const char* library, const char* symbol, void* replacement,
                    std::atomic<void*>& original) {
  if (original.load() != nullptr) return true;
  // Never closed, so that the library stays.
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  const link_map* map = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0) return false;
  void* defined = dlsym(RTLD_DEFAULT, symbol);
  if (defined == nullptr) defined = dlsym(handle, symbol);

  bool is_redirected = false;
  for_each_library([&](const LoadedLibrary& found) {
    if (!found.contains(map->l_ld)) return;
    for (const Import& import : found.imports(std::array{std::string_view(symbol)})) {
      void* seen = __atomic_load_n(import.slot, __ATOMIC_ACQUIRE);
      // Until its first use a slot leads back into the library, to code that would overwrite it.
      if (!is_redirected) original.store(found.contains(seen) ? defined : seen);
      if (original.load() != nullptr)
        is_redirected |= found.replace(import.slot, seen, replacement);
    }
  });
  if (!is_redirected) original.store(nullptr);
  return is_redirected;
}

void restore_calls(const char* library, const char* symbol, std::atomic<void*>& original) {
  std::atomic<void*> replaced{nullptr};
  redirect_calls(library, symbol, original.exchange(nullptr), replaced);
}

}  // namespace contprof
