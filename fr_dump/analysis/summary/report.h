// These write what fr-dump prints by default: the summary of one process, or those of several.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dump/output.h"
#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/page.h"
#include "fr_dump/model/recording.h"

namespace contprof::summary {

struct ReportContext {
  std::string selection;                      // the arguments that chose it, quoted for a shell
  std::vector<std::string> rest_of_incident;  // files that were not asked for
  std::optional<explain::Explanation> explanation;
  bool in_full = false;  // otherwise the text fits one screen
};

// The first process is the one that triggered.
void write_text_report(std::span<Recording> processes, const ReportContext& context, Page page,
                       Output& output);
void write_json_report(std::span<Recording> processes, const ReportContext& context,
                       Output& output);

}  // namespace contprof::summary
