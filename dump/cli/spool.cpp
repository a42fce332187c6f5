#include "dump/cli/spool.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

namespace contprof::cli {

Spool::Spool() {
  std::error_code ignored;
  folder_ = std::filesystem::temp_directory_path(ignored);
  file_ = FileDescriptor(open(folder_.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600));
  if (file_) return;
  folder_ = "memory";
  file_ = FileDescriptor(memfd_create("fr-dump", MFD_CLOEXEC));
  if (!file_) throw_errno("cannot make a temporary file; set TMPDIR to a folder with room");
}

void Spool::write(std::string_view bytes) {
  if (!write_all(file_.get(), bytes)) {
    throw_errno("cannot write a temporary file in " + folder_ + " (TMPDIR chooses another place)");
  }
  size_ += bytes.size();
}

void Spool::copy_to(Output& output) const {
  std::string piece(std::size_t{1} << 20, '\0');
  for (std::uint64_t done = 0; done < size_;) {
    const ssize_t count = pread(file_.get(), piece.data(), piece.size(), static_cast<off_t>(done));
    if (count <= 0) throw_errno("cannot read a temporary file in " + folder_);
    output.write({piece.data(), static_cast<std::size_t>(count)});
    done += static_cast<std::uint64_t>(count);
  }
}

}  // namespace contprof::cli
