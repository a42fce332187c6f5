// These find the rings of this machine.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "recorder/ring/ring_file.h"

namespace contprof {

inline constexpr std::string_view kSharedMemory = "/dev/shm";
inline constexpr std::string_view kRingPrefix = "contprof-";
inline constexpr std::string_view kRingSuffix = ".ring";
inline constexpr const char* kAnonymousRingName = "contprof-ring";
// The thread among whose descriptors a ring is.
inline constexpr const char* kRingHolderName = "contprof-ring";

// The files that have just such a name as we give: contprof-PID-RANDOM.ring.
std::vector<std::string> ring_paths(const std::string& folder);

struct FoundRings {
  RingFiles rings;
  std::vector<std::string> unreadable;  // each with the reason
};

// Those in `folders`, and those that running processes hold open anywhere else or anonymously.
// The latter are found by their locks, and by looking into `pid` if that is not 0.
FoundRings find_rings(const std::vector<std::string>& folders, pid_t pid = 0);

// Those that `pid` is writing.
RingFiles rings_held_by(pid_t pid);

// The ring of `pid`, or with `whole_job` those of its job, its own first. A launcher that has no
// ring stands for the jobs of its descendants. Throws std::runtime_error if it is ambiguous.
RingFiles select_rings(RingFiles rings, pid_t pid, bool whole_job);

// Where tools look: the shared memory, $CONTPROF_RING_DIR, and `also` if it is not empty.
std::vector<std::string> usual_ring_folders(const std::string& also = {});
// Why select_rings() gave nothing, and the mend.
std::string explain_no_ring(pid_t pid, const std::vector<std::string>& unreadable);

}  // namespace contprof
