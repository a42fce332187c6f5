#include "fr_dump/input/rings.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "base/process.h"
#include "dump/dump_folder.h"
#include "dump/foreign_ring.h"
#include "dump/frd/writer.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/frd/reader.h"
#include "recorder/ring/ring_search.h"
#include "recorder/sources/native_stacks/stacks.h"

namespace contprof {
namespace {

constexpr mode_t kPrivate = 0600;

// The newest that this machine has of it.
std::optional<std::string> last_dump_of(pid_t pid) {
  std::array<char, 72> host{};
  gethostname(host.data(), host.size() - 1);
  const std::vector<DumpFile> dumps = list_dumps(default_dump_folder());
  for (auto dump = dumps.rbegin(); dump != dumps.rend(); ++dump) {
    if (dump->path.find(fmt::format("-{}-", pid)) == std::string::npos) continue;
    const RecordingInfo info = frd::read_header(dump->path);
    if (static_cast<pid_t>(info.pid) == pid && info.host == host.data()) return dump->path;
  }
  return std::nullopt;
}

bool can_write_in(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  return access(folder.c_str(), W_OK | X_OK) == 0 && std::filesystem::is_directory(folder, ignored);
}

}  // namespace

std::vector<std::string> RingDumps::of_process(pid_t pid, bool whole_job,
                                               const std::string& ring_dir) {
  FoundRings found = find_rings(usual_ring_folders(ring_dir), pid);
  const RingFiles rings = select_rings(std::move(found.rings), pid, whole_job);
  if (!rings.empty()) return capture(rings);

  const bool is_gone = process_status(pid).value_or(ProcessStatus{.state = 'Z'}).state == 'Z';
  const std::optional<std::string> last = is_gone ? last_dump_of(pid) : std::nullopt;
  if (!last) throw std::runtime_error(explain_no_ring(pid, found.unreadable));
  notes_.push_back(
      fmt::format("process {} has ended and left no ring, so this is its last dump", pid));
  std::vector<std::string> paths = whole_job ? rest_of_incident(*last) : std::vector<std::string>();
  paths.insert(paths.begin(), *last);
  return paths;
}

std::vector<std::string> RingDumps::replace_rings(std::vector<std::string> paths) {
  for (std::string& path : paths) {
    if (!path.ends_with(kRingSuffix)) continue;
    FileDescriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK));
    if (!file) throw_errno("cannot read " + path);
    RingFiles rings;
    try {
      rings.push_back(std::make_unique<RingFile>(std::move(file), path, 0));
    } catch (const BadRing& error) {
      throw std::runtime_error("cannot read the ring " + path + ": " + error.what());
    }
    path = capture(rings).front();
  }
  return paths;
}

std::vector<std::string> RingDumps::capture(const RingFiles& rings) {
  // All are frozen before any is written, so that they end at the same time.
  const PeerDumpRequest range = range_of_trouble(rings);
  std::vector<std::unique_ptr<ForeignRingSource>> recordings;
  recordings.reserve(rings.size());
  for (const auto& ring : rings) {
    recordings.push_back(
        std::make_unique<ForeignRingSource>(ring->view(), ring->is_alive(), range));
  }
  std::vector<std::string> paths;
  for (std::size_t i = 0; i < rings.size(); ++i) {
    const RingFile& ring = *rings[i];
    RecordingInfo& info = recordings[i]->info();
    info.trigger.incident = id_text(range.id);
    if (!info.trigger.recovered) {
      const char state = process_status(ring.visible_pid()).value_or(ProcessStatus{}).state;
      info.trigger.stopped = state == 'T' || state == 't';
      info.trigger.reason =
          info.trigger.stopped ? "fr-dump, while the process was stopped" : "fr-dump";
    }
    const bool has_left = info.trigger.recovered && has_left_on_purpose(ring);
    const bool has_noted_end = fatal_signal(ring.control_block()).has_value();
    if (has_left && !has_noted_end) info.trigger.reason = "the process called exec";
    if (has_left) info.trigger.killed = false;
    if (!info.trigger.recovered || has_left || !has_noted_end)
      info.trigger.kind = TriggerKind::kExternal;

    const pid_t pid = info.trigger.recovered ? 0 : ring.visible_pid();
    const native_stacks::NativeStackSet native =
        pid != 0 ? native_stacks::read_native_stacks(pid) : native_stacks::NativeStackSet{};
    std::vector<std::vector<Frame>> frames;
    for (const native_stacks::NativeStack& stack : native.threads) {
      recordings[i]->add({Category::kNativeStack,
                          stack.flags,
                          stack.tid,
                          info.end_ns,
                          info.end_ns,
                          0,
                          {},
                          stack.args,
                          frames.emplace_back(stack.frame_views())});
    }
    if (native.missed != 0) info.sources["native_stacks"] = "off: " + native.why_missed;
    paths.push_back(save(*recordings[i], info));
  }
  return paths;
}

std::string RingDumps::save(EventSource& source, const RecordingInfo& info) {
  std::string folder = default_dump_folder();
  if (!keep_ || !can_write_in(folder)) {
    std::error_code error;
    std::string spare = std::filesystem::temp_directory_path(error);
    if (error || !can_write_in(spare)) spare = kSharedMemory;
    if (keep_ && notes_.empty()) {
      notes_.push_back("cannot write in " + folder + ", so the dump is in " + spare +
                       "; set CONTPROF_DUMP_DIR to choose");
    }
    folder = spare;
  }
  std::int64_t last_ns = 0;
  std::string path = new_dump_path(folder, info, last_ns);
  frd::save_dump(source, path, kPrivate);
  if (keep_) return path;
  const FileDescriptor& file = nameless_.emplace_back(open(path.c_str(), O_RDONLY));
  std::string link = fmt::format("/proc/self/fd/{}", file.get());
  if (access(link.c_str(), R_OK) != 0) return path;
  unlink(path.c_str());
  return link;
}

}  // namespace contprof
