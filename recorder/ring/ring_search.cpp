#include "recorder/ring/ring_search.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>
#include <tuple>

#include "base/environment.h"
#include "base/process.h"

namespace contprof {
namespace {

bool is_ring_name(std::string_view name) {
  constexpr std::size_t kRandomDigits = 16;
  if (!name.starts_with(kRingPrefix) || !name.ends_with(kRingSuffix)) return false;
  name.remove_prefix(kRingPrefix.size());
  name.remove_suffix(kRingSuffix.size());
  const std::size_t dash = name.find_first_not_of("0123456789");
  return dash != 0 && dash != std::string_view::npos && name[dash] == '-' &&
         name.size() == dash + 1 + kRandomDigits &&
         name.find_first_not_of("0123456789abcdef", dash + 1) == std::string_view::npos;
}

template <typename Visit>
void for_each_entry(const std::string& folder, Visit visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    visit(entry->path());
  }
}

class RingCollector {
 public:
  void add_held_by(pid_t pid) {
    const std::string holder = std::string(kRingHolderName) + "\n";
    for_each_entry(fmt::format("/proc/{}/task", pid), [&](const std::filesystem::path& task) {
      if (read_small_file(task / "comm") == holder) add_open_in(task / "fd", pid);
    });
  }

  void add_open_in(const std::string& descriptors, pid_t pid) {
    for_each_entry(descriptors, [&](const std::filesystem::path& link) {
      constexpr std::string_view kDeleted = " (deleted)";
      std::error_code error;
      std::string target = std::filesystem::read_symlink(link, error);
      const bool has_name = !target.ends_with(kDeleted);
      if (!has_name) target.resize(target.size() - kDeleted.size());
      if (is_ring_name(base_name(target)) ||
          target == std::string("/memfd:") + kAnonymousRingName) {
        add(link, has_name ? target : "", pid, 0);
      }
    });
  }

  void add(const std::string& path, const std::string& name, pid_t holder, int flags) {
    FileDescriptor file =
        above_standard(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags));
    struct stat status {};
    try {
      if (!file || fstat(file.get(), &status) != 0) {
        if (errno == ENOENT) return;  // its owner has just stopped
        throw std::runtime_error(error_text(errno));
      }
      if (seen_.contains({status.st_dev, status.st_ino})) return;
      auto ring = std::make_unique<RingFile>(std::move(file), name, holder);
      // It may only be reading that ring, or have inherited the descriptor.
      if (holder != 0 && static_cast<pid_t>(ring->header().pid) != own_pid_of(holder)) return;
      seen_.insert({status.st_dev, status.st_ino});
      found_.rings.push_back(std::move(ring));
    } catch (const std::runtime_error& error) {
      if (holder == 0 || name.empty()) found_.unreadable.push_back(path + ": " + error.what());
    }
  }

  FoundRings take() { return std::move(found_); }

 private:
  FoundRings found_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

// How well a ring answers to a pid. 0 if not at all.
int match(const RingFile& ring, pid_t pid) {
  const bool alive = ring.is_alive();
  if (alive && ring.visible_pid() == pid) return 4;
  if (static_cast<pid_t>(ring.header().pid) != pid) return 0;
  if (ring.control_block().pid_namespace == pid_namespace()) return 3;
  return alive ? 2 : 1;
}

RingFile* best_match(const RingFiles& rings, pid_t pid) {
  const auto rank = [pid](const auto& ring) {
    return std::tuple(match(*ring, pid), ring->header().first_sync.wall_ns);
  };
  const auto best = std::max_element(
      rings.begin(), rings.end(), [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  if (best == rings.end() || match(**best, pid) == 0) return nullptr;
  const auto is_foreign_and_alive = [pid](const auto& ring) { return match(*ring, pid) == 2; };
  if (is_foreign_and_alive(*best) &&
      std::count_if(rings.begin(), rings.end(), is_foreign_and_alive) > 1) {
    throw std::runtime_error(fmt::format(
        "processes of several containers have the pid {}; run this in the right container, or "
        "give fr-dump a ring's path from fr-dump --list",
        pid));
  }
  return best->get();
}

}  // namespace

std::vector<std::string> ring_paths(const std::string& folder) {
  std::vector<std::string> paths;
  for_each_entry(folder, [&paths](const std::filesystem::path& path) {
    if (is_ring_name(path.filename().native())) paths.push_back(path);
  });
  return paths;
}

FoundRings find_rings(const std::vector<std::string>& folders, pid_t pid) {
  RingCollector collector;
  if (pid != 0) collector.add_held_by(pid);
  for (const pid_t holder : lock_holders()) {
    if (holder != pid && holder != getpid()) collector.add_held_by(holder);
  }
  for (const std::string& folder : std::set(folders.begin(), folders.end())) {
    for (const std::string& path : ring_paths(folder)) collector.add(path, path, 0, O_NOFOLLOW);
  }
  return collector.take();
}

RingFiles rings_held_by(pid_t pid) {
  RingCollector collector;
  collector.add_held_by(pid);
  return collector.take().rings;
}

RingFiles select_rings(RingFiles rings, pid_t pid, bool whole_job) {
  const RingFile* first = best_match(rings, pid);
  std::set<std::string> jobs;
  for (const auto& ring : rings) {
    if (!whole_job) break;
    if (first != nullptr ? ring.get() == first : descends_from(ring->visible_pid(), pid)) {
      jobs.insert(ring->control_block().job.str());
    }
  }
  std::erase_if(rings, [&](const auto& ring) {
    return ring.get() != first && !jobs.contains(ring->control_block().job.str());
  });
  std::sort(rings.begin(), rings.end(), [first](const auto& a, const auto& b) {
    return std::tuple(a.get() != first, a->header().pid) <
           std::tuple(b.get() != first, b->header().pid);
  });
  return rings;
}

std::vector<std::string> usual_ring_folders(const std::string& also) {
  std::vector<std::string> folders{std::string(kSharedMemory),
                                   folder_from_environment("CONTPROF_RING_DIR"), also};
  std::erase(folders, "");
  return folders;
}

std::string explain_no_ring(pid_t pid, const std::vector<std::string>& unreadable) {
  const std::string file_name = fmt::format("/{}{}-", kRingPrefix, pid);
  const std::string process = fmt::format("/proc/{}/", pid);
  for (const std::string& failure : unreadable) {
    if (failure.find(file_name) != std::string::npos || failure.starts_with(process)) {
      return "cannot read the ring " + failure;
    }
  }
  if (process_status(pid).value_or(ProcessStatus{.state = 'Z'}).state == 'Z') {
    return fmt::format(
        "there is no process {} and no ring left by one; see fr-dump --list, and give --ring-dir "
        "if it had a ring_dir",
        pid);
  }
  if (access((process + "fd").c_str(), R_OK) != 0) {
    return fmt::format("process {} is another user's; run this as that user, or as root", pid);
  }
  return fmt::format(
      "process {} is not recording; add --job if it launched those that are, or see fr-dump --list",
      pid);
}

}  // namespace contprof
