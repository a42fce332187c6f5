#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/rings.h"
#include "fr_dump/output/tables/query.h"
#include "fr_dump/select/selection.h"

namespace contprof::cli {
namespace {

std::vector<std::string> paths_of(const std::vector<std::string>& inputs,
                                  const Arguments& arguments, RingDumps& rings) {
  std::vector<std::string> paths;
  if (arguments.pid == 0 && inputs.empty() && access(default_dump_folder().c_str(), F_OK) != 0 &&
      errno == ENOENT) {
    throw std::runtime_error("no dump has been written to " + default_dump_folder() +
                             "; name another folder, ask a running program for one with kill "
                             "-USR2 PID, or look for a killed one with fr-dump --list");
  }
  if (arguments.pid == 0 || !inputs.empty()) {
    paths = arguments.explain ? inputs : resolve_inputs(inputs, arguments.range.is_given());
    refuse_to_replace(arguments.output, paths);  // a ring is about to give way to its dump
    paths = rings.replace_rings(paths);
    if (paths.empty()) paths.push_back(default_dump_folder());
  }
  if (arguments.pid != 0) {
    const auto more = rings.of_process(arguments.pid, arguments.whole_job, arguments.ring_dir);
    paths.insert(paths.end(), more.begin(), more.end());
  }
  for (const std::string& note : rings.notes()) tell(note);
  return paths;
}

void run(const Arguments& arguments) {
  if (arguments.attachment) return extract_attachment(arguments);
  if (arguments.incidents) return list_incidents(arguments);
  if (arguments.list) {
    const auto output = open_output(arguments.output, arguments.inputs);
    output->write(list_rings_and_dumps(arguments.inputs, arguments.ring_dir, arguments.json));
    return output->finish();
  }
  RingDumps rings(/*keep=*/arguments.format == nullptr);
  if (arguments.diff) {
    const std::vector<std::string> before = paths_of({arguments.inputs[0]}, arguments, rings);
    return compare(before, paths_of({arguments.inputs[1]}, arguments, rings), arguments);
  }
  const std::vector<std::string> paths = paths_of(arguments.inputs, arguments, rings);
  if (arguments.explain) return print_explanation(paths, arguments);
  if (arguments.open) return open_in_viewer(paths, arguments);
  if (arguments.per_rank) return convert_per_rank(paths, arguments);
  if (arguments.format != nullptr) return convert(paths, arguments);
  summarise(paths, arguments);
}

}  // namespace
}  // namespace contprof::cli

int main(int argc, char** argv) {
  using contprof::cli::tell;
  // Let these arrive as errors, so that no unfinished file is left.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  // Each block's megabyte would otherwise go back to the kernel, and be faulted in again.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  try {
    if (const auto arguments = contprof::cli::parse_arguments(argc, argv)) {
      if (const auto& path = arguments->incident_to_report)
        return contprof::cli::report_incident(*path);
      contprof::cli::run(*arguments);
    }
    return 0;
  } catch (const contprof::cli::UsageError& error) {
    tell(std::string(error.what()) + " (see fr-dump --help)");
    return 2;

  } catch (const contprof::select::BadSelection& error) {
    tell(error.what());
    return 2;
  } catch (const contprof::tables::BadQuery& error) {
    tell(error.what());
    return 2;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::broken_pipe) return 0;  // as with `| head`
    tell(error.what());
  } catch (const std::exception& error) {
    tell(error.what());
  }
  return 1;
}
