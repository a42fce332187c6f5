#include "recorder/ring/segment.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>
#include <filesystem>
#include <future>

#include "base/log.h"
#include "base/text.h"
#include "recorder/ring/layout.h"
#include "recorder/ring/ring_search.h"

namespace contprof {
namespace {

namespace fs = std::filesystem;
namespace ipc = boost::interprocess;

constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;
constexpr std::uint64_t kSmallestShrunkRing = 16 * kMiB;
constexpr std::uint64_t kSmallestSharedMemory = 1024 * kMiB;

// Lets Boost map a descriptor that was opened with flags it does not offer.
struct Mappable {
  int fd;
  ipc::mapping_handle_t get_mapping_handle() const { return {.handle = fd, .is_xsi = false}; }
};

bool reserve(int fd, std::uint64_t bytes) {
  // Going over this limit would raise SIGXFSZ, which kills.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  // In steps, since a signal makes tmpfs undo the whole call.
  constexpr std::uint64_t kStep = 4 * kMiB;
  if (ftruncate(fd, static_cast<off_t>(bytes)) != 0) return false;
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t step = std::min(kStep, bytes - done);
    errno = posix_fallocate(fd, static_cast<off_t>(done), static_cast<off_t>(step));
    if (errno == 0) {
      done += step;
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

// Ranks start together, and each would see room for itself. Best effort: it gives up rather
// than wait long for a process that may be stopped.
class DirectoryLock {
 public:
  explicit DirectoryLock(const std::string& directory)
      : folder_(::open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    for (int tries = 0; tries < 500; ++tries) {
      if (flock(folder_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
      usleep(1000);
    }
  }
  DirectoryLock(const DirectoryLock&) = delete;
  DirectoryLock& operator=(const DirectoryLock&) = delete;
  ~DirectoryLock() { flock(folder_.get(), LOCK_UN); }

 private:
  FileDescriptor folder_;
};

}  // namespace

bool is_in_small_memory(const std::string& directory, const std::string& shared_memory) {
  struct stat memory {};
  struct statvfs space {};
  if (stat(shared_memory.c_str(), &memory) != 0 || statvfs(shared_memory.c_str(), &space) != 0 ||
      space.f_blocks * space.f_frsize >= kSmallestSharedMemory) {
    return false;
  }
  // One that is yet to be made will be where its parent is.
  struct stat folder {};
  fs::path place = directory;
  while (stat(place.c_str(), &folder) != 0 && place.has_relative_path())
    place = place.parent_path();
  return folder.st_dev == memory.st_dev;
}

std::uint64_t room_for_rings(const std::string& directory, const std::string& replaced) {
  struct statvfs space {};
  if (statvfs(directory.c_str(), &space) != 0) return 0;
  std::uint64_t room = space.f_blocks * space.f_frsize / 4;
  for (const std::string& path : ring_paths(directory)) {
    std::error_code error;
    const std::uint64_t size = fs::file_size(path, error);
    if (!error && path != replaced) room -= std::min(room, size);
  }
  // A program that has nearly filled it may want the rest.
  return std::min<std::uint64_t>(room, space.f_bavail * space.f_frsize / 2);
}

Segment::Segment(const SegmentRequest& request) {
  const auto creation = std::make_shared<std::packaged_task<void()>>([&] { create(request); });
  std::future<void> created = creation->get_future();
  holder_.start(kRingHolderName, [this, creation](BackgroundThread& self) {
    (*creation)();
    while (!self.stopping()) self.sleep_until(kNever);
    file_.reset();
  });
  created.get();
}

void Segment::create(const SegmentRequest& request) {
  const std::string& place = request.shared_memory;
  if (request.is_anonymous) {
    create_anonymous(request.bytes);
  } else if (is_in_small_memory(request.directory.empty() ? place : request.directory, place)) {
    create_instead_of_named(request.bytes, place + " has less than " +
                                               format_bytes(kSmallestSharedMemory) +
                                               ", which is left to the program");
  } else if (request.directory.empty()) {
    create_in_shared_memory(request);
  } else {
    std::error_code ignored;  // create_named() reports the cause
    fs::create_directories(request.directory, ignored);
    if (!create_named(request.directory, request.bytes)) {
      throw_errno("cannot put a ring of " + format_bytes(request.bytes) + " in " +
                  request.directory + " (choose another ring_dir or a smaller buffer)");
    }
  }
  try {
    region_ =
        std::make_unique<ipc::mapped_region>(Mappable{file_.get()}, ipc::read_write, 0, size_);
  } catch (const ipc::interprocess_exception& error) {
    remove_name();
    errno = error.get_native_error();
    throw_errno("cannot map a ring of " + format_bytes(size_) + " (choose a smaller buffer)");
  }
  madvise(data(), size_, MADV_DONTFORK);
}

Segment::~Segment() { remove_name(); }

std::byte* Segment::data() const { return static_cast<std::byte*>(region_->get_address()); }

void Segment::create_in_shared_memory(const SegmentRequest& request) {
  const std::string& place = request.shared_memory;
  {
    const DirectoryLock lock(place);
    const std::uint64_t room = room_for_rings(place, request.replaces);
    if (request.bytes <= room && create_named(place, request.bytes)) return;
    const std::uint64_t smaller = room / kMiB * kMiB;
    if (request.may_shrink && smaller < request.bytes && smaller >= kSmallestShrunkRing &&
        create_named(place, smaller)) {
      say_once("the ring is " + format_bytes(smaller) + " instead of " +
               format_bytes(request.bytes) + ", to stay within a quarter of " + place +
               "; set ring_dir to put it elsewhere");
      return;
    }
  }
  create_instead_of_named(request.bytes, "a ring of " + format_bytes(request.bytes) +
                                             " does not fit in a quarter of " + place);
}

void Segment::create_instead_of_named(std::uint64_t bytes, const std::string& why) {
  create_anonymous(bytes);
  say_once(why +
           ", so the ring is in private memory and will not outlive a SIGKILL; enlarge that, or "
           "set ring_dir to a folder elsewhere");
}

bool Segment::create_named(const std::string& directory, std::uint64_t bytes) {
  std::string path;
  // Until it is locked the file looks abandoned, and another process may remove it.
  for (int tries = 0; tries < 10; ++tries) {
    if (file_) unlink(path.c_str());
    path = directory + "/" + std::string(kRingPrefix) + std::to_string(getpid()) + "-" +
           random_suffix() + std::string(kRingSuffix);
    file_.reset(above_standard(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)));
    if (!file_) return false;
    const bool is_contested = flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!is_contested && access(path.c_str(), F_OK) == 0) break;
  }
  if (!reserve(file_.get(), bytes)) {
    const int cause = errno;
    unlink(path.c_str());
    file_.reset();
    errno = cause;
    return false;
  }
  path_ = std::move(path);
  size_ = bytes;
  return true;
}

void Segment::create_anonymous(std::uint64_t bytes) {
  // Nothing else bounds a memfd, and reserving too much would summon the OOM killer.
  const auto memory = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  errno = ENOMEM;
  if (bytes <= memory / 2)
    file_.reset(above_standard(memfd_create(kAnonymousRingName, MFD_CLOEXEC)));
  if (!file_ || !reserve(file_.get(), bytes)) {
    throw_errno("cannot reserve a ring of " + format_bytes(bytes) + " (choose a smaller buffer)");
  }
  flock(file_.get(), LOCK_EX | LOCK_NB);
  size_ = bytes;
}

void Segment::touch(std::uint64_t offset, std::uint64_t bytes) const {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, from Linux 5.14
  constexpr std::uint64_t kPage = 4096;
  bytes = std::min(bytes, size_ - offset);
  if (madvise(data() + offset, bytes, kPopulateWrite) == 0) return;
  for (std::uint64_t at = offset; at < offset + bytes; at += kPage) {
    __atomic_load_n(reinterpret_cast<const volatile char*>(data() + at), __ATOMIC_RELAXED);
  }
}

void Segment::release() {
  remove_name();
  // Not through libc: sanitizers would take the new mapping for a write that races.
  syscall(SYS_mmap, data(), size_, PROT_READ | PROT_WRITE,
          MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  holder_.stop();
}

void Segment::remove_name() {
  if (!path_.empty() && !is_left_behind_.load()) unlink(path_.c_str());
}

}  // namespace contprof
