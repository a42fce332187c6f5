// A ThreadWait is what a blocked thread waits for. It is stored among the arguments of the thread's
// native stack, and docs/format.md lists those.
#pragma once

#include <string>
#include <vector>

#include "recorder/args.h"

namespace contprof {

struct ThreadWait {
  enum class Kind : std::uint8_t {
    kUnknown,
    kLock,
    kThread,  // it joins one
    kPipe,
    kSocket,
    kFile,
    kFileLock,
    kChild,
    kPath,  // it polls one
  };
  static constexpr std::array<std::string_view, 9> kKindNames{
      "", "lock", "thread", "pipe", "socket", "file", "file_lock", "child", "path"};

  static ThreadWait from(std::string_view args);
  void add_to(ArgsBuilder& args) const;

  Kind kind = Kind::kUnknown;
  bool writes = false;
  std::string resource;            // a path, a socket's peer, or the name of a standard stream
  std::vector<std::int64_t> pids;  // those that have the other end or the lock, or the child
  std::int64_t lock = 0;           // the same for all that wait for one lock
  std::uint32_t holder = 0;        // the thread that has the lock, or that is joined
  std::string held_in;             // the function in which that took the lock
  // No thread here is known to be able to end the wait, and the process was forked.
  bool follows_fork = false;
};

}  // namespace contprof
