// These redirect the calls that other libraries make to the functions that they import.
#pragma once

#include <link.h>

#include <atomic>
#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace contprof {

// An Import is a slot in a library's table of imported functions.
struct Import {
  void** slot;
  std::size_t symbol;  // its place among those that were asked for
  bool is_defined;     // by the library itself, too
};

using Imports = boost::container::static_vector<Import, 32>;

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

  Imports imports(std::span<const std::string_view> symbols) const;
  // The library must be fully loaded. False if the slot does not hold `expected`, or is read-only.
  bool replace(void** slot, void* expected, void* value) const;

 private:
  const ElfW(Phdr) * segment_at(const void* address, ElfW(Word) type) const;

  const dl_phdr_info& info_;
};

// While one exists, a fork waits for it. A child would inherit a lock that is held meanwhile.
class ForksHeldOff {
 public:
  ForksHeldOff();
  ForksHeldOff(const ForksHeldOff&) = delete;
  ForksHeldOff& operator=(const ForksHeldOff&) = delete;
  ~ForksHeldOff();
};

// Meanwhile no library is unloaded, and a fork waits. `visit` must not throw, call the loader or
// allocate: a profiler such as Memray takes the loader's lock while it holds that of its malloc.
void for_each_library(const std::function<void(const LoadedLibrary&)>& visit);

// Sends the calls that a loaded library makes to `symbol` to `replacement`, for good, by changing
// its table of imports. `original` is set first, and once it is set nothing more is done. False if
// the library is not loaded, or does not call that function through the table.
bool redirect_calls(const char* library, const char* symbol, void* replacement,
                    std::atomic<void*>& original);

// Undoes redirect_calls().
void restore_calls(const char* library, const char* symbol, std::atomic<void*>& original);

}  // namespace contprof
