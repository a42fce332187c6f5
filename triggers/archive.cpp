#include "triggers/archive.h"

#include <system_error>

#include "dump/digest/digest_line.h"
#include "dump/dump_folder.h"
#include "dump/retention.h"
#include "dump/save.h"
#include "recorder/log.h"
#include "recorder/text.h"

namespace contprof {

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
  const Trigger& trigger = info.trigger;
  const std::string whose =
      trigger.recovered ? " of the dead " + info.program + ", pid " + std::to_string(info.pid) : "";
  say("wrote a dump" + whose + " (" + trigger.kind + (trigger.reason.empty() ? "" : ": ") +
      trigger.reason + "); open it with: fr-dump " + shell_quoted(path));
  command_.run_for(path);
  if (const auto listener = dump_listener.load()) listener(path);

  const std::size_t deleted = trim_dumps(settings.folder, settings.max_bytes, path);
  if (deleted != 0) {
    say_once("older dumps are being deleted to stay within dump_max, " +
             format_bytes(settings.max_bytes));
  }
  lock.lock();
  ++counts_.written;
  ++counts_.by_kind[trigger.kind];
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
