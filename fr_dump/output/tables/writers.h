// These are the exporters of the tables.
#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"

namespace contprof::tables {

// This gives the tables in columns, for contprof.load(). Only python/contprof/_tables of the same
// version reads it, so it can change freely.
//
// A line of JSON has the version and the tables. Each batch of one table's rows is then a line of
// JSON and `size` bytes. A batch has the table's columns, `dump`, and for events those of `events`.
// A column is either {"all": VALUE} or has offset and size of its buffers, which are laid out as in
// Arrow: `values`, and if some are null, `valid`. Those of text are 32-bit indexes of words,
// which `offsets` delimit in `text`. The last line is `end`.
void write_columns(std::span<Recording> processes, const ExportOptions& options, Output& output);

// The table `events`.
void write_csv(std::span<Recording> processes, const ExportOptions& options, Output& output);
// The same after a byte-order mark, without which Excel does not take it for UTF-8, and with which
// many programs misread the first column's name.
void write_csv_for_excel(std::span<Recording> processes, const ExportOptions& options,
                         Output& output);

void write_sqlite(std::span<Recording> processes, const ExportOptions& options, Output& output);

}  // namespace contprof::tables
