// fr-dump --diff.
#include "fr_dump/analysis/diff/diff.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/recordings.h"

namespace contprof::cli {

void compare(const std::vector<std::string>& before, const std::vector<std::string>& after,
             const Arguments& arguments) {
  std::vector<std::string> all = before;
  all.insert(all.end(), after.begin(), after.end());
  const auto output = open_report(arguments.output, all, arguments.json);
  bool other_matches_nothing = false;
  const auto side_of = [&](const std::vector<std::string>& paths, const std::string& input) {
    Recordings recordings(paths, arguments);
    if (recordings.matches_nothing() && other_matches_nothing) recordings.refuse_no_match();
    other_matches_nothing = recordings.matches_nothing();
    diff::Side side = diff::add_up(input, recordings.processes(), recordings.unfiltered());
    recordings.tell_warnings();
    return side;
  };
  const diff::Side a = side_of(before, arguments.inputs[0]);
  const diff::Side b = side_of(after, arguments.inputs[1]);
  const diff::Comparison comparison(a, b);
  output->write(arguments.json ? diff::as_json(comparison) : diff::as_text(comparison));
  output->finish();
}

}  // namespace contprof::cli
