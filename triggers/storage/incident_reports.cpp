#include "triggers/storage/incident_reports.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "base/log.h"
#include "dump/dump_folder.h"

namespace contprof {
namespace {

constexpr std::size_t kMostExplaining = 4;
// So many can come at once, and then one for each period.
constexpr Ticks kIncidentsInABurst = 20;
constexpr Ticks kIncidentPeriod = 60 * kTicksPerSecond;
constexpr std::int64_t kLeastRoom = std::int64_t{128} << 20;
constexpr std::int64_t kMostRoomTaken = std::int64_t{2} << 30;

constexpr std::string_view kNotCalled =
    "echo 'contprof: on_incident was not called, as the program has ended; give a command instead'";

// The folders in which the fr-dump that was installed with this library can be.
std::string folders_of_fr_dump() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&folders_of_fr_dump), &library) == 0) return {};
  const std::filesystem::path folder = std::filesystem::path(library.dli_fname).parent_path();
  if (!folder.is_absolute()) return {};
  // The first is for a prefix or pip's --target, and the second for site-packages/contprof.
  return fmt::format("{0}/../bin:{0}/../../../../bin:", folder.string());
}

}  // namespace

IncidentReports::IncidentReports(bool explains, const std::string& on_incident,
                                 const std::string& job)
    : explains_(explains),
      command_("on_incident", on_incident),
      program_(fmt::format("CONTPROF_JOB={} PATH={}$PATH fr-dump", shell_quoted(job),
                           shell_quoted(folders_of_fr_dump()))) {}

std::string_view IncidentReports::admit(std::optional<std::int64_t> room) {
  const Ticks spent_until = std::max(allowance_spent_until_, now()) + kIncidentPeriod;
  if (room && *room < kLeastRoom) return "memory is short";
  if (children_.size() == kMostExplaining ||
      spent_until - now() > kIncidentsInABurst * kIncidentPeriod) {
    return "too many come at once";
  }
  allowance_spent_until_ = spent_until;
  return {};
}

void IncidentReports::explain(const std::string& path, std::optional<std::int64_t> room) {
  if (!explains_.load()) return;
  const std::lock_guard lock(mutex_);
  reap();
  if (const std::string_view reason = admit(room); !reason.empty()) {
    ++counts_.skipped;
    return say_once(fmt::format(
        "some incidents are not explained, as {}; fr-dump --incidents does it later", reason));
  }
  // The command runs there only if no process of the job is left to run it.
  const std::string script = fmt::format(
      "(ulimit -d {} 2>/dev/null; {} --report-incident \"$1\")\n"
      "status=$?; [ $status = {} ] || exit $status\n{}",
      std::min(room.value_or(INT64_MAX) / 2, kMostRoomTaken) >> 10, program_, kIncidentNotHandedOn,
      incident_listener.load() != nullptr ? std::string(kNotCalled) : command_.script());
  try {
    children_.emplace_back(script, path, environment_);
  } catch (const std::system_error& error) {
    ++counts_.failed;
    say_once(std::string("an incident was not explained: ") + error.what());
  }
}

void IncidentReports::reap() {
  children_.remove_if([this](const DetachedProcess& child) {
    const std::optional<int> status = child.poll();
    if (status.value_or(0) == 0) return status.has_value();
    ++counts_.failed;
    say_once(fmt::format(
        "an incident was not explained, as fr-dump ended with status {}; run fr-dump --explain, or "
        "set explain=off",
        *status));
    return true;
  });
}

void IncidentReports::pass_on(const IncidentNotice& notice, const std::string& folder) {
  const std::string path = notice.path.str();
  // Whoever can write a ring must not get to choose what is read or uploaded.
  if (!is_incident_file_in(folder, path)) return;
  if (notice.to_report != 0) {
    say(notice.line.str());
    if (const PathListener listener = report_listener.load()) listener(path);
    const std::lock_guard lock(mutex_);
    ++counts_.by_cause[notice.cause.str()];
  }
  if (notice.to_call == 0) return;
  command_.run_for(path);
  if (const PathListener listener = incident_listener.load()) listener(path);
}

void IncidentReports::poll(ControlBlock& control_block, const std::string& folder) {
  const bool has_on_incident = !command_.script().empty() || incident_listener.load() != nullptr;
  control_block.incident_interest.store(report_interest.load() |
                                        (has_on_incident ? kHasOnIncident : 0));
  const std::optional<IncidentNotice> notice = control_block.incident_notice.peek();
  if (notice && control_block.incident_notice.take(notice->id)) pass_on(*notice, folder);
  command_.poll();
  const std::lock_guard lock(mutex_);
  reap();
}

IncidentCounts IncidentReports::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

}  // namespace contprof
