#include <unistd.h>

#include <csignal>
#include <system_error>

#include "dump/analysis/summary.h"
#include "dump/cli/arguments.h"
#include "dump/cli/files.h"
#include "recorder/text.h"

namespace contprof::cli {
namespace {

void tell(const std::string& message) {
  write_all(STDERR_FILENO, "fr-dump: " + printable(message) + "\n");
}

void run(const Arguments& arguments) {
  const std::string input = resolve_input(arguments.input);
  const auto dump = open_dump(input);
  const auto output = open_output(arguments.output, input);
  if (arguments.format != nullptr) {
    arguments.format->write(*dump, *output);
  } else {
    const Summary summary = summarize(*dump);
    output->write(arguments.json ? summary_json(summary, input, dump->warnings())
                                 : summary_text(summary, input));
  }
  output->finish();
  for (const std::string& warning : dump->warnings()) tell("warning: " + warning);
  if (arguments.format != nullptr && isatty(STDERR_FILENO) != 0 && arguments.output.size() > 1) {
    tell("wrote " + arguments.output + "; " + std::string(arguments.format->how_to_open));
  }
}

}  // namespace
}  // namespace contprof::cli

int main(int argc, char** argv) {
  using contprof::cli::tell;
  // Let these arrive as errors, so that no unfinished file is left.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    if (const auto arguments = contprof::cli::parse_arguments(argc, argv)) {
      contprof::cli::run(*arguments);
    }
    return 0;
  } catch (const contprof::cli::UsageError& error) {
    tell(std::string(error.what()) + " (see fr-dump --help)");
    return 2;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::broken_pipe) return 0;  // as with `| head`
    tell(error.what());
  } catch (const std::exception& error) {
    tell(error.what());
  }
  return 1;
}
