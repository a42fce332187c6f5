// Arguments are fr-dump's command line, checked, with the format that it means.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "fr_dump/output/formats.h"
#include "fr_dump/select/selection.h"
#include "fr_dump/select/time_range.h"

namespace contprof::cli {

// The command line is wrong. Any other exception means unreadable input or failed output.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Arguments {
  std::vector<std::string> inputs;       // none for the newest incident
  const ExportFormat* format = nullptr;  // null for the summary
  std::string output;                    // empty or "-" for stdout
  select::TimeRange range;
  select::Selection selection;
  std::string max_size;         // as typed
  std::uint64_t max_bytes = 0;  // 0 for no limit
  ExportOptions options;
  bool json = false;
  bool full = false;
  bool explain = false;
  bool per_rank = false;
  bool diff = false;
  bool open = false;
  std::optional<std::uint16_t> port;
  int pid = 0;
  bool whole_job = false;
  bool list = false;
  bool incidents = false;
  std::optional<std::string> incident_to_report;
  std::string ring_dir;
  std::optional<std::string> attachment;

  // Then --request names the span to explain, and cuts nothing.
  bool explains_request() const { return explain || (format != nullptr && format->has(kExplains)); }
};

// Nothing if it has printed the help or the version.
std::optional<Arguments> parse_arguments(int argc, char** argv);

// Which format the command line means.
// "chrome, perfetto, ...".
std::string format_names();
// `to` is the value of --to, if given. Null for text or JSON. Throws UsageError.
const ExportFormat* choose_format(const std::optional<std::string>& to, const Arguments& arguments);
std::string weight_names();
Weight weight_named(const std::string& name);
// Throws UsageError unless --max-size can apply.
void check_fitting(const Arguments& arguments);

// The flags that give the tables in ways other than --to.
// Checks the query, and makes its result the format. `to` is what --to said.
void choose_query(const std::string& sql, const std::string& to, Arguments& arguments);
// For contprof.load().
const ExportFormat* columns_format();

}  // namespace contprof::cli
