#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/process.h"
#include "base/text.h"
#include "dump/dump_folder.h"
#include "dump/recording_info.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/frd/reader.h"
#include "recorder/ring/ring_search.h"

namespace contprof::cli {
namespace {

struct ListedRing {
  pid_t pid;
  std::string state;
  std::uint64_t bytes;
  std::string program;
  std::string job;
  std::string path;  // empty if it is anonymous
};

struct ListedDump {
  DumpFile file;
  RecordingInfo info;
};

struct Listing {
  std::vector<ListedRing> rings;
  std::vector<ListedDump> dumps;
  std::vector<std::string> unreadable;
};

ListedRing listed(const RingFile& ring) {
  const Header& header = ring.header();
  const bool is_alive = ring.is_alive();
  const pid_t pid = is_alive ? ring.visible_pid() : 0;
  const bool is_stopped = process_status(pid).value_or(ProcessStatus{}).state == 'T';
  return {pid != 0 ? pid : static_cast<pid_t>(header.pid),
          !is_alive                                    ? "dead"
          : is_stopped                                 ? "stopped"
          : ring.control_block().paused_at.load() != 0 ? "paused"
                                                       : "live",
          header.geometry.total_bytes,
          {header.program.data(), strnlen(header.program.data(), header.program.size())},
          ring.control_block().job.str(),
          ring.name()};
}

std::string listing_json(const Listing& listing) {
  std::string text;
  Json json(text);
  json.open('{').key("rings").open('[');
  for (const ListedRing& ring : listing.rings) {
    json.open('{').field("pid", ring.pid).field("state", ring.state).field("buffer", ring.bytes);
    json.field("program", ring.program).field("job", ring.job).key("path");
    (ring.path.empty() ? json.raw("null") : json.value(ring.path)).close('}');
  }
  json.close(']').key("dumps").open('[');
  for (const auto& [file, info] : listing.dumps) {
    json.open('{').field("path", file.path).field("bytes", file.bytes).field("host", info.host);
    json.field("pid", info.pid).field("program", info.program).key("trigger").open('{');
    add_fields(json, info.trigger);
    json.close('}').close('}');
  }
  json.close(']').field("unreadable", listing.unreadable).close('}');
  return text + "\n";
}

std::string listing_text(const Listing& listing) {
  std::string text;
  const auto line = [&text](const std::string& content) { text += printable(content) + "\n"; };
  constexpr std::string_view kRingRow = "  {:>8}  {:<7}  {:>9}  {:<20}  {:<20}  {}";
  line(listing.rings.empty() ? "No rings" : "Rings");
  if (!listing.rings.empty())
    line(fmt::format(kRingRow, "pid", "state", "size", "program", "job", "file"));
  for (const ListedRing& ring : listing.rings) {
    line(fmt::format(kRingRow, ring.pid, ring.state, format_bytes(ring.bytes), ring.program,
                     ring.job, ring.path.empty() ? "(private memory)" : ring.path));
  }
  constexpr std::string_view kDumpRow = "  {:<19}  {:>8}  {:<8}  {:>9}  {}";
  line("");
  line(listing.dumps.empty() ? "No dumps" : "Dumps");
  if (!listing.dumps.empty())
    line(fmt::format(kDumpRow, "time (UTC)", "pid", "incident", "size", "file"));
  for (const auto& [file, info] : listing.dumps) {
    line(fmt::format(kDumpRow, format_utc(info.trigger.time_ns, "%Y-%m-%d %H:%M:%S"), info.pid,
                     cut_utf8(info.trigger.incident, 8), format_bytes(file.bytes), file.path));
    if (!info.trigger.reason.empty())
      line(fmt::format("{:23}{}", "", cut_utf8(info.trigger.reason, 160)));
  }
  if (!listing.unreadable.empty()) text += "\nUnreadable\n";
  for (const std::string& failure : listing.unreadable) line("  " + failure);
  return text;
}

}  // namespace

std::string list_rings_and_dumps(std::vector<std::string> dump_folders, const std::string& ring_dir,
                                 bool as_json) {
  for (const std::string& folder : dump_folders) {
    std::error_code error;
    if (std::filesystem::is_directory(folder, error)) continue;
    throw std::runtime_error(folder + " is not a folder; --list takes the folders that hold dumps");
  }
  if (dump_folders.empty()) dump_folders.push_back(default_dump_folder());
  FoundRings found = find_rings(usual_ring_folders(ring_dir));
  Listing listing{{}, {}, std::move(found.unreadable)};
  for (const auto& ring : found.rings) listing.rings.push_back(listed(*ring));
  std::ranges::sort(listing.rings, {}, &ListedRing::pid);
  for (const std::string& folder : dump_folders) {
    for (const DumpFile& file : list_dumps(folder)) {
      try {
        listing.dumps.push_back({file, frd::read_header(file.path)});
      } catch (const std::runtime_error& error) {
        listing.unreadable.emplace_back(error.what());
      }
    }
  }
  return as_json ? listing_json(listing) : listing_text(listing);
}

}  // namespace contprof::cli
