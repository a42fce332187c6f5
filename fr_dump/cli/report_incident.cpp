// --report-incident is what a recorder runs after a trigger. It waits for the incident's dumps on
// this host, writes their explanation beside them, and tells one process of the job.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dump/dump_folder.h"
#include "fr_dump/analysis/incidents/incident.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/input/frd/reader.h"
#include "recorder/ring/ring_search.h"

namespace contprof::cli {
namespace {

namespace fs = std::filesystem;

constexpr Ticks kLongestWaitForDumps = 60 * kTicksPerSecond;
// One failure brings others, whose dumps join its incident.
constexpr Ticks kCalmAfterCrash = 2 * kTicksPerSecond;
constexpr Ticks kCalmAfterOthers = ticks_from_ms(200);
constexpr Ticks kTimeToTakeNotice = 2 * kTicksPerSecond;
constexpr std::size_t kMostIncidentFiles = 1000;

void yield_to_the_host() {
  constexpr int kLowestPriority = 19;
  setpriority(PRIO_PROCESS, 0, kLowestPriority);
  const FileDescriptor score(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  write_all(score.get(), "1000");
  // Whoever reads the program's stderr waits for this process to end.
  constexpr unsigned kLongestLifeS = 300;
  alarm(kLongestLifeS);
}

// The newest are read first, as a folder can hold thousands.
std::vector<std::string> dumps_of_incident(const fs::path& folder, std::string_view id) {
  constexpr std::int64_t kLongestIncidentNs = 600 * kSecondNs;
  const std::vector<DumpFile> dumps = list_dumps(folder);
  std::vector<std::string> paths;
  std::int64_t earliest_ns = 0;
  for (auto dump = dumps.rbegin(); dump != dumps.rend() && dump->time_ns >= earliest_ns; ++dump) {
    if (frd::header_if_readable(dump->path).value_or(RecordingInfo()).trigger.incident != id)
      continue;
    paths.insert(paths.begin(), dump->path);
    earliest_ns = dump->time_ns - kLongestIncidentNs;
  }
  if (paths.empty()) {
    throw std::runtime_error("the dumps of incident " + std::string(id) +
                             " were gone before they could be explained; if on_dump moves them, "
                             "do that in on_incident");
  }
  return paths;
}

// It is the job of the process that asked, which need not be that of a dead one's dump.
RingFiles rings_of_job() {
  const char* const variable = std::getenv("CONTPROF_JOB");
  const std::string job = variable != nullptr ? variable : "";
  RingFiles rings = find_rings(usual_ring_folders()).rings;
  std::erase_if(rings, [&job](const auto& ring) {
    return !ring->is_mine() || !ring->is_alive() || ring->control_block().job.str() != job;
  });
  return rings;
}

void wait_for_dumps(const RingFiles& rings, const Trigger& trigger) {
  const auto is_busy = [](const auto& ring) {
    return ring->control_block().dumps_due != 0 && ring->is_alive();
  };
  const bool is_of_crash =
      trigger.kind == TriggerKind::kCrash || trigger.kind == TriggerKind::kPeer;
  const Ticks calm = is_of_crash && !rings.empty() ? kCalmAfterCrash : kCalmAfterOthers;
  const Ticks deadline = now() + kLongestWaitForDumps;
  for (Ticks busy_at = now(); now() - busy_at < calm && now() < deadline; usleep(20'000)) {
    if (std::ranges::any_of(rings, is_busy)) busy_at = now();
  }
}

// The dumps have dump_max to bound them, and these files only their number.
void delete_oldest_incident_files(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    if (!incident_in_name(file.path().filename().native()).empty() && !file.is_symlink(error))
      files.emplace_back(file.last_write_time(error), file.path());
  }
  std::ranges::sort(files, std::greater());
  for (std::size_t i = kMostIncidentFiles; i < files.size(); ++i)
    fs::remove(files[i].second, error);
}

// It goes to the first that answers, by the bits of `interest`. False if none does.
bool hand_on(RingFiles& rings, std::uint32_t interest, IncidentNotice notice) {
  const auto interest_of = [interest](const auto& ring) {
    return ring->control_block().incident_interest.load() & interest;
  };
  std::vector<std::pair<std::uint32_t, RingFile*>> takers;
  for (const auto& ring : rings) {
    const ControlBlock& theirs = ring->control_block();
    const std::string folder = theirs.destination.try_load().value_or(Destination{}).folder.str();
    if (theirs.is_helper == 0 && is_incident_file_in(folder, notice.path.str()) &&
        (notice.to_report != 0 || interest_of(ring) != 0)) {
      takers.emplace_back(interest_of(ring), ring.get());
    }
  }
  std::ranges::stable_sort(takers, std::greater(), [](const auto& taker) { return taker.first; });
  return std::ranges::any_of(takers, [&notice](const auto& taker) {
    Mailbox<IncidentNotice>& mailbox = taker.second->control_block().incident_notice;
    notice.id = random_id();
    if (!taker.second->is_alive() || !mailbox.post(notice)) return false;
    taker.second->control_block().ring_doorbell();
    const Ticks deadline = now() + kTimeToTakeNotice;
    while (mailbox.is_waiting(notice.id) && taker.second->is_alive() && now() < deadline)
      usleep(2000);
    return !mailbox.take(notice.id);
  });
}

IncidentNotice notice_of(const incidents::Incident& incident) {
  const std::string advice = incident.findings.empty() ? "" : incident.findings.front().advice;
  const std::string line = fmt::format("incident {} ({}): {}{}", incident.id, incident.cause(),
                                       short_text(incident.headline(), 500),
                                       advice.empty() ? "" : ". Advice: " + advice);
  IncidentNotice notice{};
  notice.cause = notice.cause.of(incident.cause());
  notice.line = notice.line.of(printable(line));
  notice.path = notice.path.of(incident.path);
  return notice;
}

}  // namespace

int report_incident(const std::string& path) {
  yield_to_the_host();
  const fs::path folder = fs::absolute(path).parent_path();
  const std::string id(incident_in_name(base_name(path)));
  if (id.empty()) throw UsageError("--report-incident is for the recorder; use --explain");
  const Trigger trigger = frd::read_header(dumps_of_incident(folder, id).front()).trigger;
  wait_for_dumps(rings_of_job(), trigger);

  // One at a time, so that they take the memory of one. Ranks of a host may each have begun this.
  const FileDescriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  flock(lock.get(), LOCK_EX);
  if (fs::exists(path)) return 0;
  const Arguments whole;
  const std::vector<std::string> dumps = dumps_of_incident(folder, id);
  Recordings recordings(dumps, whole);
  const std::string json = incidents::incident_json(recordings.processes(), /*with_usual=*/true);
  AtomicFile file(path, static_cast<mode_t>(fs::status(dumps.front()).permissions()));
  file.write(json);
  file.finish();
  delete_oldest_incident_files(folder);

  // The process that has the explained request also has its trace.
  RingFiles rings = rings_of_job();
  std::stable_partition(rings.begin(), rings.end(), [&recordings](const auto& ring) {
    return ring->header().pid == recordings.processes().front().info().pid;
  });
  IncidentNotice notice = notice_of(incidents::read_incident(read_from(json), path));
  notice.to_report = 1;
  if (!hand_on(rings, kHasMetrics | kServesRequests, notice))
    write_all(STDERR_FILENO, "contprof: " + notice.line.str() + "\n");
  std::swap(notice.to_report, notice.to_call);
  return hand_on(rings, kHasOnIncident, notice) ? 0 : kIncidentNotHandedOn;
}

}  // namespace contprof::cli
