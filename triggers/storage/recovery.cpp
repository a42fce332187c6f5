#include "triggers/storage/recovery.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/log.h"
#include "base/text.h"
#include "dump/foreign_ring.h"
#include "recorder/ring/ring_search.h"

namespace contprof {
namespace {

constexpr Ticks kLongestDelayOfStart = 3 * kTicksPerSecond;
// A ring that has outlasted this many tries may be what ends them.
constexpr std::uint32_t kMostAttempts = 5;

// Null if it is alive, another user's, or nothing to dump.
std::unique_ptr<RingFile> open_if_dead(const std::string& path) {
  FileDescriptor file =
      above_standard(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || status.st_uid != geteuid() || !S_ISREG(status.st_mode) ||
      flock(file.get(), LOCK_SH | LOCK_NB) != 0) {
    return nullptr;
  }
  // An owner locks its file before it writes the magic. If it is only about to, it finds the
  // lock taken or the file gone, and makes another.
  decltype(Header::magic) magic{};
  const bool is_blank =
      pread(file.get(), magic.data(), magic.size(), 0) >= 0 && magic == decltype(magic){};
  if (is_blank) unlink(path.c_str());
  flock(file.get(), LOCK_UN);
  if (magic != kRingMagic) return nullptr;
  try {
    return std::make_unique<RingFile>(std::move(file), path, 0);
  } catch (const OtherRingVersion&) {
    return nullptr;
  } catch (const BadRing& error) {
    unlink(path.c_str());
    say("removed the left-over ring " + path + ", which is damaged: " + error.what());
  } catch (const std::system_error& error) {
    say("cannot recover " + path + ": " + error.what());
  }
  return nullptr;
}

// False if its recording could not be saved.
bool save_dead_ring(RingFile& ring, Archive& archive) {
  if (has_left_on_purpose(ring)) return true;
  if (ring.control_block().recovery_attempts.fetch_add(1) >= kMostAttempts) return false;
  ForeignRingSource recording(ring.view(), /*is_alive=*/false, std::nullopt);
  recording.info().trigger.incident = id_text(ring.control_block().ring_id);
  const std::string path = archive.store_for(ring.control_block(), recording, recording.info());
  ring.control_block().recovery_attempts.store(0);
  archive.explain(path, recording.info(), std::nullopt);
  return !path.empty();
}

std::string folder_of(const RingFile& ring) {
  return ring.control_block().destination.try_load().value_or(Destination{}).folder.str();
}

void recover_all(const std::string& folder, Archive& archive, const BackgroundThread& thread) {
  RingFiles rings;
  for (const std::string& path : ring_paths(folder)) {
    if (auto ring = open_if_dead(path)) rings.push_back(std::move(ring));
  }
  std::sort(rings.begin(), rings.end(), [](const auto& a, const auto& b) {
    return a->header().first_sync.wall_ns < b->header().first_sync.wall_ns;
  });
  std::map<std::string, const RingFile*> newest;  // for each dump folder
  for (const auto& ring : rings) newest[folder_of(*ring)] = ring.get();
  for (std::unique_ptr<RingFile>& ring : rings) {
    if (thread.stopping()) return;
    if (ring->take_turn(RingFile::Turn::kRecovery, 0) && !ring->is_removed()) {
      if (save_dead_ring(*ring, archive)) {
        ring->remove();
      } else if (ring.get() != newest[folder_of(*ring)]) {
        ring->remove();
        say_once("rings of dead processes are freed without a dump, all but the newest");
      } else {
        say("the ring of the dead " + describe_process(ring->header()) +
            " is kept; read it with: fr-dump " + shell_quoted(ring->name()));
      }
    }
    ring.reset();
  }
}

}  // namespace

Recovery::Recovery(const std::string& folder, Archive& archive, const std::string& program) {
  if (folder.empty()) return;
  thread_.start("contprof-rescue", [this, folder, &archive, program](BackgroundThread& self) {
    archive.explain_last_crash(program);
    recover_all(folder, archive, self);
    archive.take_up_waiting_dumps();
    done_.ring();
  });
  done_.wait_until(now() + kLongestDelayOfStart);
}

}  // namespace contprof
