// These make and recognise the names of dump files, which have the form
// contprof-HOST-PID-TIME-KIND.frd.
#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "dump/events.h"

namespace contprof {

inline constexpr std::string_view kDefaultDumpFolder = "contprof-dumps";

// A path in `folder` that is not in use. Its time is later than `last_ns`, which it then
// replaces, so that a process's dumps sort in their order even if some have been deleted.
std::string new_dump_path(const std::string& folder, const RecordingInfo& info,
                          std::int64_t& last_ns);

// Whether new_dump_path() could have given this recording that name.
bool is_given_name(std::string_view name, const RecordingInfo& info);

// The file that has one host's explanation of an incident: contprof-HOST-incident-ID.json.
std::string incident_file_name(const std::string& host, const std::string& incident);
// The incident's id, or nothing if the name is not of that form.
std::string_view incident_in_name(std::string_view name);
bool is_incident_file_in(const std::string& folder, const std::string& path);
// fr-dump ends with this if it has written that file, and no process has called on_incident.
inline constexpr int kIncidentNotHandedOn = 3;

struct DumpFile {
  std::string path;
  std::uint64_t bytes;
  std::int64_t time_ns;  // as its name has it
  std::filesystem::file_time_type modified;
};

// The files that are named like our dumps, oldest first. Some may be a user's copies. The times in
// their names decide, since copying a folder changes those of its files.
std::vector<DumpFile> list_dumps(const std::string& folder);

// For the names of dumps and stream files. A time is spelled 20260304T031230.250Z.
std::string safe_in_a_name(std::string text);
std::string time_in_a_name(std::int64_t ns);
std::optional<std::int64_t> read_time_in_a_name(std::string_view text);

// False unless all of `text` is a number.
bool read_digits(std::string_view text, auto& number, int base = 10) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end();
}

// strftime, in UTC. It takes a lock of libc's, so it is not for the recorder's threads.
std::string format_utc(std::int64_t ns, const char* format);

}  // namespace contprof
