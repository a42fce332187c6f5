#include "triggers/storage/archive.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "dump/dump_folder.h"
#include "dump/rank_status/digest_line.h"
#include "dump/retention.h"
#include "dump/save.h"

namespace contprof {
namespace {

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
    save_dump(source, path, place->mode & ACCESSPERMS, nullptr);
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

void Archive::configure(DumpSettings settings) {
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
    save_dump(source, path, settings.mode, &digest);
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
        "; mend that folder, or set dump_dir to another");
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
