// A Segment is the shared memory that holds a ring.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/background.h"
#include "base/own_files.h"

namespace boost::interprocess {
class mapped_region;
}

namespace contprof {

struct SegmentRequest {
  std::uint64_t bytes = 0;
  bool may_shrink = false;  // the size is a default, not the user's choice
  std::string directory;    // empty for `shared_memory`
  // Other programs need this place too, so all rings together take at most a quarter of it.
  std::string shared_memory = "/dev/shm";
  bool is_anonymous = false;  // for a process that may be killed as a matter of course
  std::string replaces{};     // a ring that is about to go, and so does not count
};

// Whether `directory` is in a shared memory so small that the program may need all of it.
bool is_in_small_memory(const std::string& directory, const std::string& shared_memory);
// What is left of the quarter that rings may take, were the ring `replaced` gone.
std::uint64_t room_for_rings(const std::string& directory, const std::string& replaced = {});

// A named file, reserved in full so that no write can raise SIGBUS, and locked for as long
// as its owner lives. Where that does not fit, an anonymous one. A thread holds the file, so the
// program never sees its descriptor. Forked children do not inherit the mapping.
class Segment {
 public:
  // Throws std::system_error if there is no memory to be had, or `directory` is unusable.
  explicit Segment(const SegmentRequest& request);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  std::byte* data() const;
  std::uint64_t size() const { return size_; }
  // Empty if the segment is anonymous.
  const std::string& path() const { return path_; }

  // Maps the pages of a range, so that writers take no page faults there.
  void touch(std::uint64_t offset, std::uint64_t bytes) const;
  // Removes the file and frees its memory. The addresses stay valid, and read as zeros, for
  // the sake of a writer that is still in the middle of an append.
  void release();
  void remove_name();
  // Nothing removes the file from now on, so it is recovered like that of a killed process.
  void leave_behind() { is_left_behind_.store(true); }
  bool is_left_behind() const { return is_left_behind_.load(); }

 private:
  // These run on the thread that holds the file.
  void create(const SegmentRequest& request);
  void create_in_shared_memory(const SegmentRequest& request);
  bool create_named(const std::string& directory, std::uint64_t bytes);
  void create_anonymous(std::uint64_t bytes);
  void create_instead_of_named(std::uint64_t bytes, const std::string& why);

  UnsharedDescriptor file_;  // for that thread alone
  std::atomic<bool> is_left_behind_{false};
  std::string path_;
  std::uint64_t size_ = 0;
  std::unique_ptr<boost::interprocess::mapped_region> region_;
  BackgroundThread holder_;
};

}  // namespace contprof
