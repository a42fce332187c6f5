#include "fr_dump/input/incident_files.h"

#include <algorithm>
#include <filesystem>

#include "dump/dump_folder.h"
#include "fr_dump/input/frd/reader.h"

namespace contprof {
namespace {

// Empty if it has none, or cannot be read.
std::string incident_in(const std::string& dump) {
  try {
    return frd::read_header(dump).trigger.incident;
  } catch (const std::runtime_error&) {
    return {};
  }
}

}  // namespace

std::vector<std::string> rest_of_incident(const std::string& dump) {
  const std::string incident = incident_in(dump);
  if (incident.empty()) return {};
  const std::filesystem::path folder = std::filesystem::path(dump).parent_path();
  std::vector<std::string> others;
  std::error_code error;
  for (const DumpFile& file : list_dumps(folder.empty() ? "." : folder)) {
    if (incident_in(file.path) == incident &&
        !std::filesystem::equivalent(file.path, dump, error)) {
      others.push_back(file.path);
    }
  }
  std::sort(others.begin(), others.end());
  return others;
}

}  // namespace contprof
