#include <unistd.h>

#include <filesystem>

#include "fr_dump/analysis/diff/diff.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/recordings.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/frd/reader.h"
#include "fr_dump/output/timeline/trace_layout.h"

namespace contprof::cli {
namespace {

namespace fs = std::filesystem;

void write_per_rank(std::span<Recording> processes, const std::string& folder) {
  std::map<std::uint32_t, Recording*> by_rank;
  for (Recording& process : processes) {
    if (process.info().rank) by_rank.try_emplace(process.info().rank->rank, &process);
  }
  if (by_rank.empty())
    throw UsageError("these dumps have no ranks; give --to chrome without --per-rank");
  for (const Origin& origin : ranks_if_several(processes).used) {
    by_rank[origin.rank] = &*std::ranges::find(processes, origin.file, &Recording::path);
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot make the folder " + folder);
  const JobClock clock(processes);
  std::set<fs::path> written;
  for (const auto& [rank, process] : by_rank) {
    const fs::path path = fs::path(folder) / fmt::format("rank-{}.json.gz", rank);
    const auto output = open_output(path, {process->path()});
    timeline::write_chrome_of_one(clock, *process, *output);
    output->finish();
    written.insert(path);
  }

  if (by_rank.size() != processes.size()) {
    tell("left out " + counted(processes.size() - by_rank.size(), "dump") +
         " of helpers, or of a rank that has another");
  }
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    const fs::path extension = file.path().extension();
    if (written.contains(file.path()) || (extension != ".json" && extension != ".gz")) continue;
    warn(folder + " has other traces too, which HolisticTraceAnalysis would take for ranks");
    break;
  }
}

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
  write_per_rank(recordings.processes(), arguments.output);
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

void compare(const std::vector<std::string>& before, const std::vector<std::string>& after,
             const Arguments& arguments) {
  std::vector<std::string> all = before;
  all.insert(all.end(), after.begin(), after.end());
  const auto output = open_output(arguments.output, all);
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
  Page page = page_for(arguments.output);
  if (!arguments.json) diff::add_text(page, comparison);
  output->write(arguments.json ? diff::as_json(comparison) : page.take());
  output->finish();
}

}  // namespace contprof::cli
