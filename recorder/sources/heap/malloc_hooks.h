// MallocHooks has the program's libraries tell the sampler what they allocate and free. It changes
// their tables of imports, and only those slots that lead straight to the allocator. A hook calls
// the allocator itself, so it works for good, wherever its address has been kept.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "recorder/imports.h"

namespace contprof::heap {

class MallocHooks {
 public:
  struct Outcome {
    bool was_displaced = false;  // so frees have been missed
    bool has_rival = false;      // another tool has most of the slots
  };

  // Call it again and again, since libraries are loaded, and slots are bound at their first use.
  Outcome install();
  void remove();
  // Whether there is anything to remove. It outlives a fork.
  static bool are_installed();

  // The name of the library that has this address, or nothing.
  std::string library_at(std::uintptr_t address) const;

 private:
  struct Slot {
    Import import;
    bool is_hooked = false;
  };
  struct Library {
    std::string name;
    std::uintptr_t base = 0;
    std::vector<Slot> slots;
  };

  // False if libraries are being loaded just now.
  bool for_each_slot(const std::function<void(const LoadedLibrary&, Slot&)>& visit);
  void list_libraries();

  std::map<std::uintptr_t, Library> libraries_;  // by their ends
  std::uint64_t generation_ = 0;
};

}  // namespace contprof::heap
