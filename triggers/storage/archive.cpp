#include "triggers/storage/archive.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "dump/dump_folder.h"
#include "dump/frd/frames.h"
#include "dump/frd/writer.h"
#include "dump/rank_status/digest_line.h"

namespace contprof {
namespace {

// Bounds the time that a crowded folder takes. The files beyond are newer.
constexpr std::size_t kMostExamined = 4096;
// The same trouble after a longer calm is a new storm.
constexpr std::int64_t kCalmNs = std::int64_t{6} * 3600 * 1'000'000'000;

struct StoredIncident {
  std::vector<const DumpFile*> files;
  std::string trouble;  // the same for incidents that are alike
  std::int64_t time_ns = 0;
  bool is_recovered = true;
  bool is_repeat = false;
};

// Nothing unless it is a dump under the name that we gave it. A copy, a link or a dump that has
// been renamed is the user's.
std::optional<RecordingInfo> header_if_ours(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_symlink(path, error)) return std::nullopt;
  std::optional<RecordingInfo> info = frd::header_if_readable(path);
  return info && is_given_name(base_name(path), *info) ? info : std::nullopt;
}

std::string incident_key(const std::string& path, const std::optional<RecordingInfo>& info) {
  return info && !info->trigger.incident.empty() ? info->trigger.incident
                                                 : std::string(base_name(path));
}

// Takes what is not ours off `total`.
std::vector<StoredIncident> group_by_incident(const std::vector<DumpFile>& dumps,
                                              const std::string& left_out, std::uint64_t& total) {
  std::vector<StoredIncident> incidents;
  std::map<std::string, std::size_t> places;
  std::size_t examined = 0;
  for (const DumpFile& dump : dumps) {
    const std::optional<RecordingInfo> info = header_if_ours(dump.path);
    if (!info) {
      total -= dump.bytes;
      continue;
    }
    if (++examined > kMostExamined) break;
    const std::string key = incident_key(dump.path, info);
    if (key == left_out) continue;
    const auto [place, is_new] = places.try_emplace(key, incidents.size());
    if (is_new) incidents.emplace_back().trouble = key;
    StoredIncident& incident = incidents[place->second];
    incident.files.push_back(&dump);
    const Trigger& trigger = info->trigger;
    incident.is_recovered &= trigger.recovered;
    if (trigger.kind == TriggerKind::kPeer) continue;
    incident.time_ns = trigger.time_ns;
    incident.trouble = info->program + '\n' + trigger.kind.name() + '\n' +
                       (trigger.subject ? trigger.subject->name : trigger.reason);
  }
  return incidents;
}

// Deletes whole incidents until the folder's dumps fit in `max_bytes`, which is dump_max: first
// recovered rings and repeats of an earlier incident, then the others, each oldest first. The
// incident of the dump `keep` stays. Only dumps that have the name that we gave them count. Returns
// how many files it deleted.
std::size_t trim_dumps(const std::string& folder, std::uint64_t max_bytes,
                       const std::string& keep) {
  const std::vector<DumpFile> dumps = list_dumps(folder);
  std::uint64_t total = 0;
  for (const DumpFile& dump : dumps) total += dump.bytes;
  if (total <= max_bytes) return 0;

  std::vector<StoredIncident> incidents =
      group_by_incident(dumps, incident_key(keep, header_if_ours(keep)), total);
  std::map<std::string, std::int64_t> last_seen;
  for (StoredIncident& incident : incidents) {
    const auto [last, is_first] = last_seen.try_emplace(incident.trouble, incident.time_ns);
    incident.is_repeat = !is_first && incident.time_ns - last->second < kCalmNs;
    last->second = incident.time_ns;
  }
  std::stable_partition(incidents.begin(), incidents.end(), [](const StoredIncident& incident) {
    return incident.is_recovered || incident.is_repeat;
  });

  std::size_t deleted = 0;
  for (const StoredIncident& incident : incidents) {
    if (total <= max_bytes) break;
    for (const DumpFile* dump : incident.files) {
      const bool by_us = unlink(dump->path.c_str()) == 0;
      if (by_us || errno == ENOENT) total -= dump->bytes;  // a peer trims at the same time
      deleted += by_us ? 1 : 0;
    }
  }
  return deleted;
}

// An empty, hidden file with a dump's name and this ending says that on_dump has yet to see it.
std::string waiting_ending(std::uint64_t on_dump) { return ".for-" + id_text(on_dump); }

void announce(const RecordingInfo& info, const std::string& path) {
  const Trigger& trigger = info.trigger;
  const std::string whose =
      trigger.recovered ? " of the dead " + info.program + ", pid " + std::to_string(info.pid) : "";
  say("wrote a dump" + whose + " (" + trigger.kind.name() + (trigger.reason.empty() ? "" : ": ") +
      trigger.reason + "); open it with: fr-dump " + shell_quoted(path));
}

}  // namespace

DumpSettings Archive::settings() const {
  const std::lock_guard lock(mutex_);
  return settings_;
}

Destination Archive::destination() const {
  const DumpSettings ours = settings();
  const std::uint64_t command = on_dump_.empty() ? 0 : std::hash<std::string>{}(on_dump_);
  return {decltype(Destination::folder)::of(ours.folder), ours.mode,
          dump_listener.load() != nullptr ? dump_listener_id.load() : command};
}

bool Archive::is_ours(const Destination& theirs, const std::string& job) const {
  const Destination ours = destination();
  return theirs.folder.str() == ours.folder.str() &&
         (theirs.on_dump == ours.on_dump || job == job_);
}

std::string Archive::store_for(const ControlBlock& theirs, EventSource& source,
                               const RecordingInfo& info) {
  const std::optional<Destination> place = theirs.destination.try_load();
  if (!place || is_ours(*place, theirs.job.str())) return store(source, info);
  const std::string folder = place->folder.str();
  std::int64_t name_ns = 0;
  std::string path = new_dump_path(folder, info, name_ns);
  try {
    // A path of another container's may mean nothing here.
    if (theirs.pid_namespace != pid_namespace() && access(folder.c_str(), F_OK) != 0) return {};
    frd::save_dump(source, path, place->mode & ACCESSPERMS, nullptr);
  } catch (const std::exception& error) {
    say("no dump of " + info.program + " was written to its folder: " + error.what());
    return {};
  }
  if (place->on_dump != 0) {
    const std::string note =
        folder + "/." + std::string(base_name(path)) + waiting_ending(place->on_dump);
    const FileDescriptor file(open(note.c_str(), O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  }
  announce(info, path);
  return path;
}

void Archive::take_up_waiting_dumps() {
  const Destination ours = destination();
  if (ours.on_dump == 0) return;
  const std::string ending = waiting_ending(ours.on_dump);
  const std::filesystem::path folder = settings().folder;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (!name.ends_with(ending) || unlink(file->path().c_str()) != 0) continue;
    const std::string dump = folder / name.substr(1, name.size() - 1 - ending.size());
    if (access(dump.c_str(), F_OK) == 0) run_on_dump(dump);
  }
}

void Archive::run_on_dump(const std::string& path) {
  command_.run_for(path);
  if (const auto listener = dump_listener.load()) listener(path);
}

void Archive::explain(const std::string& dump, const RecordingInfo& info,
                      std::optional<std::int64_t> room) {
  const std::string folder = settings().folder + "/";
  if (dump == folder + std::string(base_name(dump)))
    reports_.explain(folder + incident_file_name(info.host, info.trigger.incident), room);
}

void Archive::explain_last_crash(const std::string& program) {
  constexpr std::size_t kMostLookedAt = 32;
  constexpr std::int64_t kOldestNs = 3600 * kSecondNs;
  const DumpSettings ours = settings();
  std::array<char, 256> host{};
  if (!ours.explains || gethostname(host.data(), host.size() - 1) != 0) return;
  const std::vector<DumpFile> dumps = list_dumps(ours.folder);
  const std::span newest = std::span(dumps).last(std::min(dumps.size(), kMostLookedAt));
  for (auto dump = newest.rbegin(); dump != newest.rend(); ++dump) {
    if (sync_clocks().wall_ns - dump->time_ns > kOldestNs) return;
    const RecordingInfo info = header_if_ours(dump->path).value_or(RecordingInfo());
    if (info.trigger.kind != TriggerKind::kCrash || info.host != host.data() ||
        info.program != program)
      continue;
    const std::string file =
        ours.folder + "/" + incident_file_name(info.host, info.trigger.incident);
    if (access(file.c_str(), F_OK) != 0) reports_.explain(file, std::nullopt);
    return;
  }
}

void Archive::configure(DumpSettings settings) {
  reports_.set_explains(settings.explains);
  const std::lock_guard lock(mutex_);
  settings_ = std::move(settings);
}

std::string Archive::store(EventSource& source, const RecordingInfo& info, EventSink* observer) {
  std::unique_lock lock(mutex_);
  const DumpSettings settings = settings_;
  std::int64_t name_ns = last_name_ns_;
  lock.unlock();

  std::string path = new_dump_path(settings.folder, info, name_ns);
  DigestLogger digest(observer);
  try {
    frd::save_dump(source, path, settings.mode, &digest);
  } catch (const std::exception& error) {
    report_failure(settings.folder, error);
    digest.log_without_dump(source, info);
    return {};
  }
  digest.log();
  announce(info, path);
  run_on_dump(path);

  const std::size_t deleted = trim_dumps(settings.folder, settings.max_bytes, path);
  if (deleted != 0) {
    say_once("older dumps are being deleted to stay within dump_max, " +
             format_bytes(settings.max_bytes));
  }
  lock.lock();
  ++counts_.written;
  ++counts_.by_kind[info.trigger.kind.name()];
  counts_.deleted += deleted;
  counts_.last_path = path;
  last_name_ns_ = name_ns;
  last_failure_.clear();
  return path;
}

void Archive::report_failure(const std::string& folder, const std::exception& error) {
  // Without the file's name, so that the same cause is said only once in a row.
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  const std::string cause = system != nullptr ? system->code().message() : error.what();
  std::unique_lock lock(mutex_);
  const bool is_new = cause != std::exchange(last_failure_, cause);
  lock.unlock();
  if (is_new) {
    say("no dump was written to " + folder + ": " + cause +
        "; fix that folder, or set dump_dir to another");
  }
  count_failure();
}

void Archive::count_failure() {
  const std::lock_guard lock(mutex_);
  ++counts_.failed;
}

DumpCounts Archive::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

}  // namespace contprof
