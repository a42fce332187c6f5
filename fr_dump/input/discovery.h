// These find the files that a command line stands for, and tell what kind each is.
#pragma once

#include <stdexcept>

#include "fr_dump/input/job/job_inputs.h"

namespace contprof {

enum class InputKind : std::uint8_t {
  kDump,
  kStreamFile,
  kTrace,
  kTorchDump,    // of torch's flight recorder
  kGpuSnapshot,  // of torch's CUDA allocator
  kPickle,       // of anything else
  kOther,        // which may be a log
};
// "-" is stdin. It takes nothing from a pipe that open_input() would then miss.
InputKind kind_of(const std::string& path);
bool names_a_folder(const std::string& input);

struct NothingInFolder : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What to say of torch's dumps to any other command than --explain.
std::string only_explain_reads(const std::string& input);

std::string default_dump_folder();
// The files that the INPUTs stand for, each once. A folder with both dumps and a stream stands for
// the stream if `prefers_stream`.
std::vector<std::string> resolve_inputs(std::vector<std::string> inputs, bool prefers_stream);
// The other dumps in this dump's folder that belong to its incident, by name.
std::vector<std::string> rest_of_incident(const std::string& dump);
// In order of their names, down to a few folders below. Hidden ones are left out.
std::vector<std::string> files_below(const std::string& folder);

// These three are for --explain, whose INPUTs can also be logs, torch's dumps, and folders of any
// depth. A dump that is named brings in the rest of its incident from its folder.
// Adds the dumps and logs, and returns their files. Traces and streams are passed over.
std::vector<std::string> add_inputs(JobInputs& job, const std::vector<std::string>& inputs);
std::vector<std::string> snapshots_among(const std::vector<std::string>& inputs);
// The files that are recordings, as the summary would choose them.
std::vector<std::string> recordings_among(const std::vector<std::string>& inputs, bool has_range,
                                          const RankSet& of_job);

}  // namespace contprof
