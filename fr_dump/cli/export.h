// Writes recordings in a format, within --max-size if that is given.
#pragma once

#include "dump/output.h"
#include "fr_dump/cli/recordings.h"

namespace contprof::cli {

// Finishes the output, and says on stderr what was dropped, or that the trace is too large.
void export_to(Output& output, bool gzips, Recordings& recordings, const Arguments& arguments);

}  // namespace contprof::cli
