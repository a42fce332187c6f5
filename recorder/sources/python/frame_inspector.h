// A FrameInspector reads from a thread's frames what it holds, what it waits for, and what
// exception it is handling. A `with` block keeps its object among its frame's values for as long as
// it lasts, which is the only record of who holds a threading.Lock.
#pragma once

#include "recorder/marks.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

struct InspectedThread {
  struct Guard {
    Address object;
    std::string function;  // that has the `with` block
  };

  PythonThread thread;
  std::vector<OwnedFrame> stack;  // outermost first
  std::vector<Guard> holds;
  // The lock that it is blocked on, and the objects around that, such as a Condition.
  std::vector<Address> awaits;
  std::vector<Address> lock_words;  // if that is an RLock, one of them is its owner's pthread_t
  Address own_object = 0;           // its threading.Thread
  Address joins = 0;                // another's
  bool awaits_notice = false;       // it is in Condition.wait(), as under a queue or an event
};

struct HandledException {
  std::string type;
  std::vector<OwnedFrame> traceback;  // outermost first
};

class FrameInspector {
 public:
  explicit FrameInspector(InterpreterReader& reader) : reader_(reader), layout_(reader.layout()) {}

  // `futex` is the one that it waits on, or 0. The stack is empty if it could not be read.
  InspectedThread inspect(const PythonThread& thread, Address futex);
  std::optional<HandledException> handled_by(const PythonThread& thread);

 private:
  template <typename T>
  T load(Address address) const {
    return reader_.memory().read<T>(address).value_or(T{});
  }
  std::string type_name_of(Address object) const;
  Address self_in(const RawFrame& frame) const;
  // The objects in some of the frame's values. A bound method stands for its object.
  std::vector<Address> values_in(const RawFrame& frame, std::size_t from, std::size_t count) const;
  std::size_t values_of_blocks(const RawFrame& frame) const;
  void find_awaited_lock(const RawFrame& innermost, Address futex, InspectedThread& found) const;

  InterpreterReader& reader_;
  const InterpreterLayout& layout_;
};

}  // namespace contprof
