// A RingFile is another process's ring, whether that is running, stopped or dead.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "base/file.h"
#include "base/own_files.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/layout.h"

namespace contprof {

struct BadRing : std::runtime_error {
  using std::runtime_error::runtime_error;
};
// It may be sound, and is for another version of contprof to deal with.
struct OtherRingVersion : BadRing {
  using BadRing::BadRing;
};

// Checks that everything a reader is led to lies within `bytes`. Throws BadRing.
RingView checked_view(std::span<std::byte> bytes);

// "serve.py (pid 42)"
std::string describe_process(const Header& header);

// Whether anyone holds the lock that an owner takes. A pid could be another container's.
bool has_owner(int ring_file);

class RingFile {
 public:
  // Things that one process at a time may do with a ring.
  enum class Turn : std::uint8_t { kCommand, kIncident, kRecovery };

  // `name` is where it is, or empty if it is anonymous. `pid` is its owner as this process's
  // /proc has it, or 0 if unknown. Throws BadRing or std::system_error.
  RingFile(FileDescriptor file, std::string name, pid_t pid);
  RingFile(const RingFile&) = delete;
  RingFile& operator=(const RingFile&) = delete;

  // Maps the whole ring, which most users are spared. Throws std::system_error.
  const RingView& view() const;
  const Header& header() const { return head_.header(); }
  ControlBlock& control_block() const { return head_.control_block(); }
  const std::string& name() const { return name_; }
  // Other threads, whose descriptors are not the caller's, can open it by this.
  std::string path_of_descriptor() const;
  bool is_alive() const { return has_owner(file_.get()); }
  bool is_mine() const;  // by user
  // The owner's pid in this process's /proc, or 0 if it is not there.
  pid_t visible_pid() const;

  // A turn lasts until end_turns() or destruction, and ends if its holder dies.
  bool take_turn(Turn turn, Ticks patience);
  void end_turns();
  bool is_removed() const;
  void remove();

 private:
  UnsharedDescriptor file_;
  std::string name_;
  pid_t pid_;
  std::shared_ptr<std::byte> head_mapping_;
  RingView head_;  // has only the header and the control block
  mutable std::shared_ptr<std::byte> mapping_;
  mutable std::optional<RingView> view_;
};

using RingFiles = std::vector<std::unique_ptr<RingFile>>;

}  // namespace contprof
