// --incidents lists the incidents in any number of folders.
#include "dump/dump_folder.h"
#include "dump/stream/file_name.h"
#include "fr_dump/analysis/incidents/incident.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/frd/reader.h"

namespace contprof::cli {
namespace {

using incidents::Incident;

struct FoundIncident {
  std::optional<Incident> explained;
  std::vector<std::string> dumps;
};

void add_file(const std::string& path, std::map<std::string, FoundIncident>& found) {
  const std::string name(base_name(path));
  if (!incident_in_name(name).empty()) {
    Incident incident = incidents::read_incident(open_input(path), path);
    std::optional<Incident>& kept = found[incident.id].explained;
    // Each host of a job explains what it can see.
    if (!kept || incident.file_count > kept->file_count) kept = std::move(incident);
  } else if (name.ends_with(".frd") && !StreamFileName::parse(name)) {
    const std::string id = frd::read_header(path).trigger.incident;
    std::vector<std::string>& dumps = found[id.empty() ? path : id].dumps;
    const auto is_copy = [&name](const std::string& other) { return base_name(other) == name; };
    if (std::ranges::none_of(dumps, is_copy)) dumps.push_back(path);
  }
}

std::vector<Incident> incidents_in(const std::vector<std::string>& inputs) {
  const auto or_warn = [](const std::string& path, const auto& read) {
    try {
      read();
    } catch (const std::runtime_error& error) {
      const std::string_view cause = error.what();
      warn((cause.find(path) == cause.npos ? path + ": " : "") + error.what() + "; it is left out");
    }
  };
  std::map<std::string, FoundIncident> found;
  for (const std::string& input : inputs) {
    if (!std::filesystem::exists(input)) throw std::runtime_error(input + " does not exist");
    for (const std::string& path : names_a_folder(input) ? files_below(input) : std::vector{input})
      or_warn(path, [&] { add_file(path, found); });
  }
  std::vector<Incident> all;
  for (auto& entry : found) {
    FoundIncident& one = entry.second;
    if (one.dumps.size() > (one.explained ? one.explained->file_count : 0)) {
      or_warn(one.dumps.front(), [&one] {
        const Arguments whole;
        Recordings recordings(one.dumps, whole);
        one.explained = incidents::explain_incidents(recordings.processes()).front();
      });
    }
    if (one.explained) all.push_back(std::move(*one.explained));
  }
  std::ranges::stable_sort(all, {}, &Incident::time_ns);
  return all;
}

}  // namespace

void list_incidents(const Arguments& arguments) {
  const std::vector<std::string> inputs =
      arguments.inputs.empty() ? std::vector{default_dump_folder()} : arguments.inputs;
  const std::vector<Incident> all = incidents_in(inputs);
  const auto output = open_output(arguments.output, inputs);
  if (arguments.format != nullptr) {
    ExportOptions options = arguments.options;
    options.incidents = &all;
    arguments.format->write({}, options, *output);
  } else {
    output->write(arguments.json ? incidents::listing_json(all) : incidents::listing_text(all));
  }
  output->finish();
}

}  // namespace contprof::cli
