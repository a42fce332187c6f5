// Opens what -o names.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dump/output.h"

namespace contprof::cli {

inline bool names_stdout(const std::string& name) { return name.empty() || name == "-"; }
bool names_gzip(const std::string& name);
// Throws UsageError if the output is one of these files, under any name.
void refuse_to_replace(const std::string& name, const std::vector<std::string>& inputs);

// These refuse to replace an input. An unfinished file is removed, also on Ctrl-C.

// Gzipped if its name says so.
std::unique_ptr<Output> open_output(const std::string& name,
                                    const std::vector<std::string>& inputs);
// The same for text that people read, which on a terminal gets colour, unless it is JSON.
std::unique_ptr<Output> open_report(const std::string& name, const std::vector<std::string>& inputs,
                                    bool is_json);
// Takes the bytes as they are. Binary ones are kept from a terminal.
std::unique_ptr<Output> open_raw_output(const std::string& name,
                                        const std::vector<std::string>& inputs, bool is_binary);

}  // namespace contprof::cli
