#include "base/shared_arena.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

namespace contprof {
namespace {
namespace arenas {

// NOLINTBEGIN(performance-no-int-to-ptr)

// glibc keeps a thread's arena in a thread-local word, which is somewhere near errno.
constexpr std::size_t kWordsSearched = 64;
// An arena's memory is aligned to this. It begins with a pointer to the arena, which follows it.
constexpr std::uintptr_t kHeapBytes = std::uintptr_t{64} << 20;
constexpr std::uintptr_t kLongestHeapHeader = 128;

// A forked child searches again, since its arenas are all up for grabs.
std::atomic<pid_t> searching_in{0};
std::atomic<pid_t> searched_in{0};
std::size_t place = 0;
std::uintptr_t shared = 0;  // 0 if none was found

volatile std::uintptr_t& word_at(std::size_t index) {
  const auto middle = reinterpret_cast<std::uintptr_t>(&errno) & ~(sizeof(std::uintptr_t) - 1);
  return (reinterpret_cast<volatile std::uintptr_t*>(middle) - kWordsSearched / 2)[index];
}

// The word is the one that a first allocation sets to the arena of the block that it gives.
void search() {
  std::array<bool, kWordsSearched> was_empty{};
  for (std::size_t index = 0; index < kWordsSearched; ++index) {
    was_empty[index] = word_at(index) == 0;
  }
  void* volatile block = std::malloc(1);
  const std::uintptr_t heap = reinterpret_cast<std::uintptr_t>(block) & ~(kHeapBytes - 1);
  shared = 0;
  for (std::size_t index = 0; index < kWordsSearched && heap != 0; ++index) {
    const std::uintptr_t word = word_at(index);
    if (was_empty[index] && word > heap && word - heap <= kLongestHeapHeader &&
        *reinterpret_cast<const std::uintptr_t*>(heap) == word) {
      place = index;
      shared = word;
    }
  }
  std::free(block);
}

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace arenas
}  // namespace

SharedArena::SharedArena() {
  const pid_t pid = getpid();
  if (arenas::searching_in.exchange(pid) != pid) {
    arenas::search();
    arenas::searched_in.store(pid);
  }
  while (arenas::searched_in.load() != pid) usleep(50);
  if (arenas::shared != 0) arenas::word_at(arenas::place) = arenas::shared;
}

// glibc counts an arena's threads, and has counted only the first of ours. With none counted out,
// the count stays at one, and the arena is not handed on to a thread of the program's.
SharedArena::~SharedArena() {
  if (arenas::shared != 0) arenas::word_at(arenas::place) = 0;
}

}  // namespace contprof
