#include "triggers/signals/signal_mark.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/process.h"
#include "recorder/event_names.h"
#include "recorder/ring/span.h"
#include "recorder/sources/native_stacks/process.h"

namespace contprof {
namespace {

struct MappedByte {
  std::string file;
  std::uint64_t offset = 0;
};

MappedByte mapped_at(std::uint64_t address) {
  using native_stacks::parse_hex;
  using native_stacks::take_word;
  const std::string maps = native_stacks::read_proc_file("/proc/self/maps");
  for (std::size_t at = 0, end = 0; (end = maps.find('\n', at)) != maps.npos; at = end + 1) {
    // START-END PERMISSIONS OFFSET DEVICE INODE PATH
    std::string_view line = std::string_view(maps).substr(at, end - at);
    std::array<std::string_view, 5> words;
    for (std::string_view& word : words) word = take_word(line);
    const std::uint64_t start = parse_hex(words[0]);
    if (start <= address && address < parse_hex(words[0].substr(words[0].find('-') + 1)))
      return {std::string(line), address - start + parse_hex(words[2])};
  }
  return {};
}

// A mapped file gives SIGBUS where it has no page and cannot get one.
void add_mapped_file(std::uint64_t address, ArgsBuilder& args) {
  const MappedByte mapped = mapped_at(address);
  if (!mapped.file.starts_with('/')) return;
  args.add("file", mapped.file);
  struct stat file {};
  if (stat(mapped.file.c_str(), &file) == 0 &&
      mapped.offset >= static_cast<std::uint64_t>(file.st_size))
    args.add("failure", std::string_view("truncated_file"));
  std::filesystem::path mount = std::filesystem::path(mapped.file).parent_path();
  struct stat here {};
  struct statvfs space {};
  if (stat(mount.c_str(), &here) != 0 || statvfs(mount.c_str(), &space) != 0) return;
  for (struct stat above{}; mount.has_relative_path() &&
                            stat(mount.parent_path().c_str(), &above) == 0 &&
                            above.st_dev == here.st_dev;)
    mount = mount.parent_path();
  if (space.f_bavail > space.f_blocks / 100 || !text_arg(args.bytes(), "failure").empty()) return;
  args.add("failure", std::string_view("disk_full")).add("file_system", mount.native());
  args.add("free_bytes", static_cast<std::int64_t>(space.f_bavail * space.f_frsize));
  args.add("total_bytes", static_cast<std::int64_t>(space.f_blocks * space.f_frsize));
}

}  // namespace

void record_fatal_signal(const SignalDetail& detail, std::uint32_t tid) {
  ArgsBuilder args;
  args.add("signal", signal_name(detail.signal));
  if (detail.sender != 0 && detail.sender != getpid())
    args.add("sender", std::int64_t{detail.sender});
  try {
    if (detail.signal == SIGBUS && detail.sender == 0) add_mapped_file(detail.address, args);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the dump matters more
  }
  record_mark_with_stack(kFatalSignalName, args.bytes(), {}, tid);
}

}  // namespace contprof
