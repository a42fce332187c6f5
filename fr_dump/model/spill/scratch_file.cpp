#include "fr_dump/model/spill/scratch_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace contprof {

ScratchFile::ScratchFile() {
  const char* const chosen = std::getenv("TMPDIR");
  for (const char* folder : {chosen, "/var/tmp", "/tmp"}) {
    if (folder == nullptr || *folder == 0) continue;
    folder_ = folder;
    std::string path = folder_ + "/.contprof-XXXXXX";
    file_ = FileDescriptor(mkostemp(path.data(), O_CLOEXEC));
    if (!file_) continue;
    unlink(path.c_str());
    return;
  }
  folder_ = "memory";
  file_ = FileDescriptor(memfd_create("contprof-scratch", MFD_CLOEXEC));
  if (!file_) fail();
}

void ScratchFile::append(std::string_view bytes) {
  if (!write_all(file_.get(), bytes)) fail();
}

void ScratchFile::read(std::uint64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got == 0) errno = EIO;
    if (got <= 0) fail();
    offset += got;
    bytes = bytes.subspan(got);
  }
}

void ScratchFile::reserve(std::uint64_t offset, std::uint64_t size) {
  do {
    errno = posix_fallocate(file_.get(), static_cast<off_t>(offset), static_cast<off_t>(size));
  } while (errno == EINTR);
  if (errno != 0) fail();
}

void ScratchFile::fail() const {
  throw_errno("cannot keep a temporary file in " + folder_ +
              " (set TMPDIR to a folder with more room)");
}

}  // namespace contprof
