// A merged file: several dumps, each as it would be alone, and a table of where they are.
// "all.frd#2" names the second, wherever the path of a dump is taken.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dump/frd/frames.h"
#include "dump/output.h"

namespace contprof::frd {

// Calls `write_dump` with each index below `count`.
void write_merged(Output& output, std::size_t count,
                  const std::function<void(std::size_t, Output&)>& write_dump);

// The paths of its dumps. Any other file, also one that cannot be read, is its own only member.
std::vector<std::string> members_of(const std::string& path, std::vector<std::string>& warnings);
// Without the number of a member.
std::string file_of(const std::string& path);
// The part of `file`, which is file_of(path), that is the dump. Throws std::runtime_error.
FilePart part_for(const std::string& path, int file);
// For a file that is no single dump: throws an error that says how to name one, if it is merged.
void refuse_if_merged(const std::string& path);

}  // namespace contprof::frd
