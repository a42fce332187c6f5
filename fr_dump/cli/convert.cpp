#include <unistd.h>

#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/export.h"
#include "fr_dump/cli/ranks.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/frd/attachments.h"

namespace contprof::cli {
namespace {

void tell_how_to_open(const Arguments& arguments) {
  if (isatty(STDERR_FILENO) == 0 || names_stdout(arguments.output)) return;
  tell("wrote " + arguments.output + "; " + std::string(arguments.format->how_to_open));
}

}  // namespace

void convert(const std::vector<std::string>& paths, const Arguments& arguments) {
  const bool gzips = names_gzip(arguments.output);
  const auto output =
      open_raw_output(arguments.output, paths, gzips || arguments.format->has(kBinary));
  Recordings recordings(paths, arguments);
  export_to(*output, gzips, recordings, arguments);
  recordings.tell_warnings();
  tell_how_to_open(arguments);
}

void convert_per_rank(const std::vector<std::string>& paths, const Arguments& arguments) {
  Recordings recordings(paths, arguments);
  for (const std::string& note : write_per_rank(recordings.processes(), arguments.output)) {
    tell(note);
  }
  recordings.tell_warnings();
  tell_how_to_open(arguments);
}

void extract_attachment(const Arguments& arguments) {
  const std::vector<std::string> paths = resolve_inputs(arguments.inputs, /*prefers_stream=*/false);
  if (paths.size() != 1) throw UsageError("--attachment takes one dump; name its file");
  const std::string content = frd::read_attachment(paths.front(), *arguments.attachment);
  const auto output = open_output(arguments.output, paths);
  output->write(content);
  output->finish();
}

}  // namespace contprof::cli
