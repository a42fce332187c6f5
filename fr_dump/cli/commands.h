// These are the things that fr-dump can do with recordings.
#pragma once

#include <string>
#include <vector>

#include "dump/output.h"
#include "fr_dump/cli/arguments.h"
#include "fr_dump/cli/recordings.h"

namespace contprof::cli {

// `paths` are files, as resolve_inputs() gives them.
void summarise(const std::vector<std::string>& paths, const Arguments& arguments);
void convert(const std::vector<std::string>& paths, const Arguments& arguments);
void convert_per_rank(const std::vector<std::string>& paths, const Arguments& arguments);
void open_in_viewer(const std::vector<std::string>& paths, const Arguments& arguments);
void compare(const std::vector<std::string>& before, const std::vector<std::string>& after,
             const Arguments& arguments);
// `inputs` can also be logs and folders.
void print_explanation(const std::vector<std::string>& inputs, const Arguments& arguments);
void extract_attachment(const Arguments& arguments);
void list_incidents(const Arguments& arguments);
// `path` is for the incident's JSON. It gives the exit status.
int report_incident(const std::string& path);

// --list: the rings of this machine, and the dumps in these folders.
std::string list_rings_and_dumps(std::vector<std::string> dump_folders, const std::string& ring_dir,
                                 bool as_json);

// Writes recordings in a format, within --max-size if that is given.
// Finishes the output, and says on stderr what was dropped, or that the trace is too large.
void export_to(Output& output, bool gzips, Recordings& recordings, const Arguments& arguments);

}  // namespace contprof::cli
