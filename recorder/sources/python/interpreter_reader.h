// An InterpreterReader reads a running interpreter's threads and stacks without the GIL. Everything
// is copied through OwnMemory and checked, because any of it can be freed at any moment.
#pragma once

#include <pthread.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "recorder/sources/python/code_cache.h"
#include "recorder/sources/python/interpreter_layout.h"
#include "recorder/sources/python/own_memory.h"

namespace contprof {

struct PythonThread {
  Address state = 0;
  std::uint64_t serial = 0;  // never reused, unlike the address
  std::uint32_t tid = 0;     // 0 if its OS thread has not started or has gone
  Address pthread = 0;       // what `tid` was read from
};

struct PythonFrame {
  std::shared_ptr<const Code> code;
  std::uint32_t line = 0;

  bool operator==(const PythonFrame& other) const {
    return line == other.line && (code == other.code || (code->function == other.code->function &&
                                                         code->file == other.code->file));
  }
};

struct PythonStack {
  static constexpr std::size_t kMaxFrames = 256;

  std::vector<PythonFrame> frames;  // outermost first
  bool cut = false;                 // only the innermost kMaxFrames are there

  bool operator==(const PythonStack&) const = default;
};

// A frame as the interpreter has it.
struct RawFrame {
  Address address = 0;
  Address previous = 0;
  Address code = 0;
  std::int64_t position = 0;
  bool is_internal = false;  // the interpreter's own, which runs no Python code

  bool operator==(const RawFrame&) const = default;
};

// The GIL at one instant.
struct Gil {
  Address address = 0;
  Address holder = 0;  // a thread state, or 0
  Address last_holder = 0;
  std::uint64_t switches = 0;  // from one thread to another
  // The bytes of the condition variable, which change when a thread begins to wait on it.
  std::array<char, sizeof(pthread_cond_t)> waiters{};

  // Whether a thread that sleeps on this address waits for the GIL.
  bool contains(Address futex) const;
  bool operator==(const Gil&) const = default;
};

class InterpreterReader {
 public:
  InterpreterReader(const InterpreterLayout& layout, OwnMemory memory);
  InterpreterReader(const InterpreterReader&) = delete;
  InterpreterReader& operator=(const InterpreterReader&) = delete;

  // Find what headers cannot tell. Call them while `holder`, the calling thread, has the GIL.
  bool locate_gil(Address holder, std::uint64_t switch_interval_us);
  bool locate_thread_ids();

  // One that knows what this has located, for a later start or a forked child. Null on failure.
  std::unique_ptr<InterpreterReader> fresh_copy() const;

  // One for a child that was forked from this process, whose interpreter is at the same address.
  std::unique_ptr<InterpreterReader> for_fork(pid_t pid) const;

  Gil gil() const;
  std::uint64_t newest_serial() const;
  // Nothing if the list changed under us.
  std::optional<std::vector<PythonThread>> threads() const;
  // False if the stack changed under us. A thread that has gone has no frames.
  bool read_stack(const PythonThread& thread, PythonStack& stack);
  // The two halves of that. Frames are innermost first, and the second appends them to `stack`.
  bool read_frames(const PythonThread& thread, std::vector<RawFrame>& frames, bool& cut);
  bool name_frames(std::span<const RawFrame> frames, PythonStack& stack);
  // The calling thread's, with or without the GIL. With room for kMaxFrames it allocates nothing.
  bool read_own_frames(std::vector<RawFrame>& frames);

  // For readers of other frames than a thread's.
  const InterpreterLayout& layout() const { return layout_; }
  const OwnMemory& memory() const { return memory_; }
  std::optional<std::string> read_bytes(Address address) const {
    return code_cache_.read_bytes(address);
  }
  bool read_frame(PageCache& pages, Address address, RawFrame& frame) const;

 private:
  using ThreadCopy = StructCopy<320>;

  Address first_thread() const;
  bool read_thread(Address state, ThreadCopy& copy) const;
  bool walk_thread(const ThreadCopy& copy, std::vector<RawFrame>& frames, bool& cut);
  bool walk_frames(Address address, std::vector<RawFrame>& frames, bool& cut);

  InterpreterLayout layout_;
  OwnMemory memory_;
  PageCache pages_;
  CodeCache code_cache_;
  Address gil_ = 0;
  std::size_t tid_in_pthread_ = 0;
  // Reused between calls. Innermost first.
  std::vector<Address> code_addresses_;
  std::vector<RawFrame> frames_;
  std::vector<std::shared_ptr<const Code>> codes_;
};

}  // namespace contprof
