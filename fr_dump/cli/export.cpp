#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/output/common/exporter.h"

namespace contprof::cli {
namespace {

// chrome://tracing's limit. The Perfetto UI gives up somewhat later, when its tab has used 2 GB.
constexpr std::uint64_t kLargestJsonForBrowsers = std::uint64_t{256} << 20;

struct PastAllHope : std::exception {};

// Passes on the first `kept` bytes, and gives up after `most`.
class MeteredOutput final : public Output {
 public:
  MeteredOutput(Output& output, std::uint64_t& bytes, std::uint64_t kept = UINT64_MAX,
                std::uint64_t most = UINT64_MAX)
      : output_(output), bytes_(bytes), kept_(kept), most_(most) {}

  void write(std::string_view bytes) override {
    bytes_ += bytes.size();
    if (bytes_ > most_) throw PastAllHope();
    if (bytes_ <= kept_) output_.write(bytes);
  }
  void finish() override { output_.finish(); }

 private:
  Output& output_;
  std::uint64_t& bytes_;
  std::uint64_t kept_;
  std::uint64_t most_;
};

// Returns the size before any gzip.
std::uint64_t write_format(std::span<Recording> processes, const Arguments& arguments, bool gzips,
                           std::unique_ptr<Output> output) {
  if (gzips) output = gzipped(std::move(output));
  std::uint64_t plain_bytes = 0;
  MeteredOutput metered(*output, plain_bytes);
  arguments.format->write(processes, arguments.options, metered);
  metered.finish();
  return plain_bytes;
}

// Only writing a trace tells its size, so this writes it at a few levels of thinning.
class Fitting {
 public:
  struct Trial {
    std::size_t level = 0;
    double events = 0;
    std::uint64_t bytes = 0;  // a lower bound unless `is_whole`
    std::uint64_t plain_bytes = 0;
    bool is_whole = false;
    std::unique_ptr<Spool> trace;  // if it fits
    std::string dropped;
  };

  Fitting(const Arguments& arguments, bool gzips) : arguments_(arguments), gzips_(gzips) {}

  Trial fit(Recordings& recordings) const {
    Trial too_large = attempt(recordings.processes(), limit());
    if (too_large.trace != nullptr) return too_large;
    const select::Thinning thinning(recordings.processes(), recordings.clock(), recordings.focus());
    too_large.events = static_cast<double>(thinning.kept_at(0));
    Trial best = attempt(thinning, thinning.last_level());
    if (best.trace == nullptr) refuse(best);

    constexpr int kMostTrials = 16;
    constexpr double kGoodEnough = 0.94;
    const Point least = point_of(best);
    for (int trial = 0; trial < kMostTrials && point_of(best).bytes < kGoodEnough * allowance();
         ++trial) {
      const bool halves = trial >= 4 && trial % 2 == 0;  // in case guesses close in slowly
      const double events = halves ? (best.events + too_large.events) / 2
                                   : next_guess(least, point_of(best), too_large);
      std::size_t level = thinning.level_for(std::min(events, too_large.events - 1));
      if (thinning.kept_at(level) <= thinning.kept_at(best.level)) {
        level = thinning.level_for(best.events) - 1;  // the next that keeps any more
      }
      if (level >= best.level || thinning.kept_at(level) >= thinning.kept_at(too_large.level))
        break;
      Trial next = attempt(thinning, level);
      (next.trace != nullptr ? best : too_large) = std::move(next);
    }
    return best;
  }

 private:
  struct Point {
    double events;
    double bytes;
  };

  static Point point_of(const Trial& trial) {
    return {trial.events, static_cast<double>(trial.bytes)};
  }
  std::uint64_t limit() const { return arguments_.max_bytes; }
  double allowance() const { return static_cast<double>(limit()); }

  double next_guess(Point least, Point best, const Trial& too_large) const {
    constexpr double kAim = 0.98;
    constexpr double kFirstBytesPerEvent = 160;
    const Point other = too_large.is_whole ? point_of(too_large) : least;
    const double slope = other.events != best.events
                             ? (other.bytes - best.bytes) / (other.events - best.events)
                             : kFirstBytesPerEvent;
    const double guess = best.events + (kAim * allowance() - best.bytes) / std::max(slope, 0.1);
    return guess < too_large.events ? guess : (best.events + 7 * too_large.events) / 8;
  }

  Trial attempt(std::span<Recording> processes, std::uint64_t most) const {
    Trial trial;
    auto trace = std::make_unique<Spool>();
    try {
      trial.plain_bytes =
          write_format(processes, arguments_, gzips_,
                       std::make_unique<MeteredOutput>(*trace, trial.bytes, limit(), most));
      trial.is_whole = true;
    } catch (const PastAllHope&) {  // NOLINT(bugprone-empty-catch): `is_whole` says so
    }
    if (trial.bytes <= limit()) trial.trace = std::move(trace);
    return trial;
  }

  Trial attempt(const select::Thinning& thinning, std::size_t level) const {
    const std::string dropped =
        fmt::format("to fit --max-size {}, dropped {}", shell_quoted(arguments_.max_size),
                    thinning.dropped_at(level));
    std::vector<Recording> processes = thinning.thinned(level, dropped);
    Trial trial = attempt(processes, 4 * limit() + (1 << 20));
    trial.level = level;
    trial.events = static_cast<double>(thinning.kept_at(level));
    trial.dropped = dropped;
    return trial;
  }

  [[noreturn]] void refuse(const Trial& least) const {
    throw std::runtime_error(fmt::format(
        "nothing fits --max-size {}, which is {} bytes: with all but any slow span dropped, this "
        "takes {}{}; allow more",
        arguments_.max_size, limit(), least.is_whole ? "" : "over ", format_bytes(least.bytes)));
  }

  const Arguments& arguments_;
  bool gzips_;
};

}  // namespace

void export_to(Output& output, bool gzips, Recordings& recordings, const Arguments& arguments) {
  std::uint64_t plain_bytes = 0;
  if (arguments.max_bytes == 0) {
    std::uint64_t bytes = 0;
    plain_bytes = write_format(recordings.processes(), arguments, gzips,
                               std::make_unique<MeteredOutput>(output, bytes));
  } else {
    const Fitting::Trial fitted = Fitting(arguments, gzips).fit(recordings);
    fitted.trace->copy_to(output);
    output.finish();
    plain_bytes = fitted.plain_bytes;
    if (!fitted.dropped.empty()) tell(fitted.dropped);
  }
  if (arguments.format->name == "chrome" && plain_bytes > kLargestJsonForBrowsers) {
    warn(fmt::format(
        "this trace is {} of JSON, which may be too large for a browser; give {}, "
        "--to perfetto, or --around 5s",
        format_bytes(plain_bytes), gzips ? "--max-size 20MB (gzipped)" : "--max-size 200MB"));
  }
}

}  // namespace contprof::cli
