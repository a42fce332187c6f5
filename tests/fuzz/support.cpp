#include "tests/fuzz/support.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "dump/frd/writer.h"
#include "fr_dump/analysis/explain/common/render.h"
#include "fr_dump/analysis/explain/explain.h"
#include "fr_dump/analysis/summary/report.h"
#include "fr_dump/input/frd/reader.h"
#include "fr_dump/input/job/job_inputs.h"
#include "fr_dump/input/recording_files.h"
#include "fr_dump/output/timeline/trace_layout.h"

namespace contprof::fuzz {
namespace {

struct KeptOutput final : Output {
  void write(std::string_view more) override { bytes += more; }

  std::string bytes;
};

struct PlainTextOutput final : Output {
  // Left out of the coverage, as it would take most of the time.
  [[clang::no_sanitize("coverage", "address")]] void write(std::string_view text) override {
    bool is_ascii = true;
    for (const char *at = text.data(), *end = at + text.size(); at != end; ++at) {
      const auto byte = static_cast<unsigned char>(*at);
      if (byte < ' ' && byte != '\n') require(false, "the output has a control character");
      is_ascii &= byte < 0x80;
    }
    require(is_ascii || valid_utf8(text) == text, "the output is not UTF-8");
  }
};

}  // namespace

void require(bool condition, std::string_view what) {
  if (condition) return;
  write_all(STDERR_FILENO, std::string(what) + "\n");
  std::abort();
}

std::vector<std::string_view> pieces_of(std::string_view input) {
  std::vector<std::string_view> pieces;
  while (!input.empty()) {
    pieces.push_back(input.substr(0, input.find(kSeparator)));
    input.remove_prefix(std::min(input.size(), pieces.back().size() + kSeparator.size()));
  }
  return pieces;
}

std::string dump_of(EventSource& source) {
  KeptOutput output;
  frd::Writer writer(output);
  source.read(writer);
  return std::move(output.bytes);
}

std::vector<std::string> show(std::string_view dump) {
  const FileDescriptor file(memfd_create("dump", 0));
  require(write_all(file.get(), dump), "cannot write to a memfd");
  Recording process(
      "dump", [&file] { return std::make_unique<frd::Reader>(FileDescriptor(dup(file.get()))); });
  PlainTextOutput output;
  Page page(/*has_colour=*/false);
  add_text(page, explain::explain({ranks_among({&process, 1}), {&process, 1}, ""}),
           /*in_full=*/true);
  summary::write_text_report({&process, 1}, {}, page, output);
  summary::write_json_report({&process, 1}, {}, output);
  timeline::write_chrome({&process, 1}, {}, output);
  return process.warnings();
}

void show_cuts(std::string_view dump) {
  const FileDescriptor file(memfd_create("dump", 0));
  require(write_all(file.get(), dump), "cannot write to a memfd");
  try {
    RecordingFiles files({"/proc/self/fd/" + std::to_string(file.get())});
    const Period all = files.times().all;
    const std::int64_t third = (all.end_ns - all.begin_ns) / 3;
    for (const Period range : {all, Period{all.begin_ns + third, all.end_ns - third}}) {
      std::vector<Recording> processes = files.processes(range);
      PlainTextOutput output;
      summary::write_text_report(processes, {}, Page(/*has_colour=*/false), output);
      timeline::write_chrome(processes, {}, output);
    }
  } catch (const std::runtime_error& error) {
    require(*error.what() != 0, "a refusal gives no reason");
  }
}

}  // namespace contprof::fuzz
