#include "recorder/ring/ring_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/process.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {
namespace {

struct stat status_of(const UnsharedDescriptor& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return status;
}

void check_ring_size(std::uint64_t size) {
  if (size < kSmallestRing || size > kLargestRing) throw BadRing("no ring has its size");
}

std::shared_ptr<std::byte> map_start(const UnsharedDescriptor& file, std::size_t size) {
  const bool writable = (fcntl(file.get(), F_GETFL) & O_ACCMODE) == O_RDWR;
  void* address =
      mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) throw_errno("cannot map a ring");
  madvise(address, size, MADV_DONTFORK);
  return {static_cast<std::byte*>(address), [size](std::byte* at) { munmap(at, size); }};
}

RingView map_head(const UnsharedDescriptor& file, std::shared_ptr<std::byte>& mapping) {
  const struct stat status = status_of(file);
  const std::size_t size = S_ISREG(status.st_mode) ? static_cast<std::size_t>(status.st_size) : 0;
  check_ring_size(size);
  // Until it has its magic it may have holes, and on a full tmpfs reading one raises SIGBUS.
  decltype(Header::magic) magic{};
  if (pread(file.get(), magic.data(), magic.size(), 0) < 0 || magic != kRingMagic) {
    throw BadRing("it is not a contprof ring");
  }
  mapping = map_start(file, Geometry::for_size(size).control_block_at + kControlBlockBytes);
  return checked_view({mapping.get(), size});
}

bool lock_bytes(const UnsharedDescriptor& file, short type, off_t start, off_t length) {
  struct flock range {};
  range.l_type = type;
  range.l_start = start;
  range.l_len = length;
  return fcntl(file.get(), F_OFD_SETLK, &range) == 0;
}

}  // namespace

RingView checked_view(std::span<std::byte> bytes) {
  check_ring_size(bytes.size());
  const RingView view(bytes.data(), Geometry::for_size(bytes.size()));
  const Header& header = view.header();
  if (header.magic != kRingMagic) throw BadRing("it is not a contprof ring");
  std::atomic_thread_fence(std::memory_order_acquire);
  if (header.version != kRingVersion) {
    throw OtherRingVersion("it has ring version " + std::to_string(header.version) +
                           "; use the contprof that its process runs");
  }
  if (std::memcmp(&header.geometry, &view.geometry(), sizeof(Geometry)) != 0) {
    throw BadRing("its layout does not match its size");
  }
  const auto is_sane = [](std::int64_t time) { return time >= 0 && time < kNever; };
  if (!is_sane(header.window) || !is_sane(header.first_sync.ticks)) {
    throw BadRing("its header has an impossible time");
  }
  return view;
}

bool has_owner(int ring_file) {
  if (flock(ring_file, LOCK_SH | LOCK_NB) != 0) return true;
  flock(ring_file, LOCK_UN);
  return false;
}

RingFile::RingFile(FileDescriptor file, std::string name, pid_t pid)
    : file_(std::move(file)),
      name_(std::move(name)),
      pid_(pid),
      head_(map_head(file_, head_mapping_)) {}

const RingView& RingFile::view() const {
  if (view_) return *view_;
  mapping_ = map_start(file_, head_.geometry().total_bytes);
  return view_.emplace(mapping_.get(), head_.geometry());
}

std::string RingFile::path_of_descriptor() const {
  return "/proc/self/task/" + std::to_string(this_thread_id()) + "/fd/" +
         std::to_string(file_.get());
}

bool RingFile::is_mine() const { return status_of(file_).st_uid == geteuid(); }

pid_t RingFile::visible_pid() const {
  const bool is_near = control_block().pid_namespace == pid_namespace();
  const pid_t pid = pid_ != 0 ? pid_ : static_cast<pid_t>(is_near ? header().pid : 0);
  const std::optional<ProcessStatus> status = process_status(pid);
  const bool is_same =
      status && (pid_ != 0 || status->started_at == control_block().process_started_at);
  return is_same && status->state != 'Z' ? pid : 0;
}

std::string describe_process(const Header& header) {
  return std::string(unpadded(header.program)) + " (pid " + std::to_string(header.pid) + ")";
}

bool RingFile::take_turn(Turn turn, Ticks patience) {
  const Ticks deadline = now() + patience;
  while (!lock_bytes(file_, F_WRLCK, static_cast<off_t>(turn), 1)) {
    if (errno != EAGAIN && errno != EACCES) return true;  // this file system has no such locks
    if (now() >= deadline) return false;
    usleep(1000);
  }
  return true;
}

void RingFile::end_turns() { lock_bytes(file_, F_UNLCK, 0, 0); }

bool RingFile::is_removed() const { return status_of(file_).st_nlink == 0; }

void RingFile::remove() {
  if (!name_.empty()) unlink(name_.c_str());
}

}  // namespace contprof
