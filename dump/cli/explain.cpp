#include "dump/cli/explain.h"

#include "dump/cli/files.h"
#include "dump/cli/ranks.h"
#include "dump/cli/terminal.h"

namespace contprof::cli {

void explain(const std::vector<std::string>& inputs, const Arguments& arguments) {
  Inquiry inquiry;
  const std::vector<std::string> paths = add_inputs(inquiry, inputs);
  const Explanation explanation = inquiry.explain();
  for (const std::string& warning : inquiry.warnings()) tell("warning: " + warning);
  if (inquiry.is_empty()) throw std::runtime_error(nothing_to_explain(inputs));
  const auto output = open_output(arguments.output, paths);
  output->write(arguments.json ? explanation_json(explanation) : explanation_text(explanation));
  output->finish();
}

std::optional<Explanation> explanation_for_summary(std::span<Process> processes,
                                                   const Arguments& /*arguments*/) {
  return explanation_of(processes);
}

}  // namespace contprof::cli
