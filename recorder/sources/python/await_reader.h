// An AwaitReader follows a suspended task's coroutines, each to the one that it awaits, without the
// GIL.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "recorder/sources/python/interpreter_reader.h"
#include "recorder/sources/python/task_table.h"

namespace contprof {

// Enough to tell, with one system call, whether a task is still where it was.
struct AwaitChain {
  struct Link {
    Address state = 0;  // of the coroutine
    Address frame = 0;
    Address top = 0;  // of the frame's values, where what it awaits is
  };

  std::vector<Link> links;  // outermost first
  std::size_t digest = 0;   // of what they held
};

class AwaitReader {
 public:
  explicit AwaitReader(InterpreterReader& reader)
      : reader_(reader), layout_(reader.layout()), pages_(reader.memory()) {}

  bool is_running(const TaskFacts& task);
  // False unless the task is suspended, and stayed so while it was read.
  bool read(const TaskFacts& task, AwaitChain& chain, PythonStack& stack);
  bool is_unchanged(const TaskFacts& task, const AwaitChain& chain);

 private:
  template <typename T>
  T load(Address address) {
    T value{};
    return pages_.read(address, reinterpret_cast<char*>(&value), sizeof value) ? value : T{};
  }
  std::optional<AwaitChain::Link> link_of(Address object);
  Address top_of(Address object, Address frame);
  Address unwrap(Address object);
  void add_places(const AwaitChain::Link& link);

  InterpreterReader& reader_;
  const InterpreterLayout& layout_;
  PageCache pages_;
  // Reused between calls.
  std::vector<OwnMemory::Place> places_;
  std::vector<RawFrame> frames_;
  std::string evidence_;
};

}  // namespace contprof
