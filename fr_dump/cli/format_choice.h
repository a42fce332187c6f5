// Which format the command line means.
#pragma once

#include <string>

#include "fr_dump/cli/arguments.h"

namespace contprof::cli {

// "chrome, perfetto, ...".
std::string format_names();
// `to` is the value of --to, if given. Null for text or JSON. Throws UsageError.
const ExportFormat* choose_format(const std::optional<std::string>& to, const Arguments& arguments);
std::string weight_names();
Weight weight_named(const std::string& name);
// Throws UsageError unless --max-size can apply.
void check_fitting(const Arguments& arguments);

}  // namespace contprof::cli
