// These redirect the calls that other libraries make to the functions that they import.
#pragma once

#include <link.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace contprof {

// An Import is a slot in a library's table of imported functions.
struct Import {
  void** slot;
  std::size_t symbol;  // its place among those that were asked for
  bool is_defined;     // by the library itself, too
};

// A LoadedLibrary is valid during a visit of for_each_library().
class LoadedLibrary {
 public:
  explicit LoadedLibrary(const dl_phdr_info& info) : info_(info) {}

  std::string_view path() const { return info_.dlpi_name; }  // empty for the program
  std::uintptr_t base() const { return info_.dlpi_addr; }
  std::uintptr_t end() const;
  // This changes whenever any library is loaded or unloaded.
  std::uint64_t generation() const { return info_.dlpi_adds + info_.dlpi_subs; }
  bool contains(const void* address) const { return segment_at(address, PT_LOAD) != nullptr; }

  std::vector<Import> imports(std::span<const std::string_view> symbols) const;
  // The library must be fully loaded. False if the slot does not hold `expected`, or is read-only.
  bool replace(void** slot, void* expected, void* value) const;

 private:
  const ElfW(Phdr) * segment_at(const void* address, ElfW(Word) type) const;

  const dl_phdr_info& info_;
};

// Meanwhile no library is unloaded, and a fork waits. `visit` must not call the loader.
void for_each_library(const std::function<void(const LoadedLibrary&)>& visit);

// Sends the calls that a loaded library makes to `symbol` to `replacement`, for good, by changing
// its table of imports. `original` is set first, and once it is set nothing more is done. False if
// the library is not loaded, or does not call that function through the table.
bool redirect_calls(const char* library, const char* symbol, void* replacement,
                    std::atomic<void*>& original);

// Undoes redirect_calls().
void restore_calls(const char* library, const char* symbol, std::atomic<void*>& original);

}  // namespace contprof
