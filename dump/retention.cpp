#include "dump/retention.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "base/text.h"
#include "dump/dump_folder.h"
#include "dump/frd/frames.h"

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

}  // namespace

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

}  // namespace contprof
