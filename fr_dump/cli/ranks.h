// What fr-dump does for distributed jobs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/analysis/explain/ranks/explain.h"
#include "fr_dump/model/recording.h"

namespace contprof::cli {

// Takes dumps, logs, and folders of either at any depth. Returns the files. Traces and
// streams are passed over.
std::vector<std::string> add_inputs(Inquiry& inquiry, const std::vector<std::string>& inputs);
bool is_dump(const std::string& path);
// Not a file of a stream. The verdict on a job is drawn from these.
bool is_whole_dump(const std::string& path);
bool names_a_folder(const std::string& input);
std::string nothing_to_explain(const std::vector<std::string>& inputs);

// The dumps of a job's newest trouble: one for each rank, and its helpers'. None if what is newest
// in the folder is not of a distributed job. The verdict on the folder, if `known`, saves reading
// them.
std::vector<std::string> files_of_job(const std::string& folder,
                                      const Explanation* known = nullptr);
// Nothing unless several of them are ranks.
std::optional<Explanation> explanation_of(std::span<Process> processes);
// Returns what the user should be told.
std::vector<std::string> write_per_rank(std::span<Process> processes, const std::string& folder);

}  // namespace contprof::cli
