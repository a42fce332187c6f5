// Whatever a dump can hold, every format and the explanation must get through it.
#include <doctest/doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "dump/frd/writer.h"
#include "fr_dump/analysis/explain/explain.h"
#include "fr_dump/analysis/summary/report.h"
#include "fr_dump/input/frd/reader.h"
#include "fr_dump/output/formats.h"
#include "recorder/args.h"

namespace contprof::any_recording {
namespace {

using namespace std::string_view_literals;

constexpr std::int64_t kBeginNs = 1'780'000'000'000'000'000;
constexpr std::int64_t kLengthNs = 4'000'000'000;

struct Bytes final : Output {
  void write(std::string_view more) override { bytes += more; }

  std::string bytes;
};

class Soup {
 public:
  explicit Soup(unsigned seed) : random_(seed) {}

  FileDescriptor dump(std::uint32_t rank) {
    RecordingInfo info;
    info.pid = rank + 1;
    info.end_ns = info.trigger.time_ns = kBeginNs + kLengthNs;
    info.trigger.kind = TriggerKind::kCall;
    info.sources = {{"python", "on"}, {"torch", "on"}};
    if (below(2) == 0) info.rank = RankInfo{rank, 2, below(2) == 0 ? 0 : kLengthNs, 0};
    if (below(2) == 0) info.coverage.held_s["detail"] = static_cast<double>(below(5));
    Bytes file;
    frd::Writer writer(file);
    writer.begin(info);
    for (const Section section : {Section::kOverview, Section::kDetail}) {
      writer.section(section);
      for (int i = 0; i < 250; ++i) add_event(writer);
    }
    writer.end(info);
    FileDescriptor kept(memfd_create("dump", 0));
    REQUIRE(write_all(kept.get(), file.bytes));
    return kept;
  }

 private:
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  template <typename Items>
  auto one_of(const Items& items) {
    return items[below(items.size())];
  }

  ArgValue any_value() {
    return one_of(std::array<ArgValue, 9>{std::int64_t{1}, std::int64_t{40'000}, INT64_MIN,
                                          INT64_MAX, std::nan(""), 1e300, "0"sv, "[[1,"sv, true});
  }

  void add_event(EventSink& sink) {
    static constexpr std::array kNames{""sv,
                                       "request"sv,
                                       "futex"sv,
                                       "in queue"sv,
                                       "a.py(1): f"sv,
                                       "nccl"sv,
                                       "\"\n\xff"sv,
                                       "cudaStreamSynchronize"sv,
                                       "enumerate(DataLoader)#"sv,
                                       "autograd::engine"sv,
                                       "rss_bytes"sv};
    static constexpr std::array kKeys{
        "id"sv,           "queue_ms"sv,        "tokens"sv, "cpu_us"sv,
        "run_queue_us"sv, "value"sv,           "group"sv,  "peer"sv,
        "bytes"sv,        "device"sv,          "line"sv,   "function"sv,
        "Input Dims"sv,   "allocated_bytes"sv, "grid"sv,   "cat"sv};
    static constexpr std::array kFrames{
        Frame{"f", "/app.py", 1},
        Frame{"g.<genexpr>", "/app.py", 2},
        Frame{"", "", 0},
        Frame{"wait", "/lib/python3/threading.py", 3},
        Frame{"_worker", "/lib/python3/concurrent/futures/thread.py", 4},
        Frame{"_worker_loop", "/site-packages/torch/utils/data/w.py", 5},
        Frame{"run", "/lib/python3/asyncio/runners.py", 6},
        Frame{"wait", "/site-packages/torch/distributed/c.py", 7}};
    Event event;
    event.category = below(2) == 0 ? static_cast<Category>(below(kCategories.size()))
                                   : one_of(std::array{Category::kSpan, Category::kSample});
    event.flags = static_cast<Flags>(random_() & random_());
    event.tid = static_cast<std::uint32_t>(below(3));
    event.number = below(8) == 0 ? random_() : below(3);
    const auto lengths = std::array<std::uint64_t, 4>{1, 100'000, 20'000'000, kLengthNs};
    event.end_ns = kBeginNs + static_cast<std::int64_t>(below(kLengthNs));
    event.start_ns =
        below(500) == 0 ? 0 : event.end_ns - static_cast<std::int64_t>(below(one_of(lengths)));
    event.name = one_of(kNames);
    ArgsBuilder args;
    if (below(4) == 0) args.add("id", static_cast<std::int64_t>(below(2)));
    for (std::uint64_t left = below(5); left != 0; --left) args.add(one_of(kKeys), any_value());
    event.args = args.bytes();
    std::vector<Frame> stack(below(4));
    for (Frame& frame : stack) frame = one_of(kFrames);
    event.stack = stack;
    sink.event(event);
  }

  std::mt19937_64 random_;
};

TEST_CASE("any recording: it is explained without counting twice, and written in every format") {
  int explained = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Soup soup(seed);
    const std::array files{soup.dump(0), soup.dump(1)};
    std::vector<Recording> processes;
    processes.reserve(files.size());
    for (const FileDescriptor& file : files) {
      processes.emplace_back("dump", [&file] {
        return std::make_unique<frd::Reader>(FileDescriptor(dup(file.get())));
      });
    }
    for (const std::string request : {"", "1", "0"}) {
      const explain::Explanation explanation = explain::explain({RankSet(), processes, request});
      if (!explanation.comparison || explanation.findings.empty()) continue;
      ++explained;
      double ms = 0;
      for (const explain::Finding& finding : explanation.findings) ms += finding.ms;
      CHECK(ms <= (explanation.comparison->ms - explanation.comparison->usual_ms) * 1.001);
      CHECK(std::ranges::is_sorted(explanation.findings, std::greater(), &explain::Finding::ms));
    }
    if (seed % 4 != 0) continue;
    Bytes report;
    summary::write_json_report(processes, {}, report);
    for (const ExportFormat& format : export_formats()) {
      CAPTURE(format.name);
      Bytes output;
      format.write(std::span(processes).first(format.name == "frd" ? 1 : 2), {}, output);
      CHECK_FALSE(output.bytes.empty());
    }
  }
  CHECK(explained > 40);
}

}  // namespace
}  // namespace contprof::any_recording
