// This writes Perfetto's own format, with the slices, tracks and times of the Chrome trace.
#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"

namespace contprof::timeline::perfetto {

void write_perfetto(std::span<Recording> processes, const ExportOptions& options, Output& output);

}  // namespace contprof::timeline::perfetto
