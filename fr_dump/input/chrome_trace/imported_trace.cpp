#include "fr_dump/input/chrome_trace/imported_trace.h"

#include <algorithm>
#include <cmath>

#include "fr_dump/input/chrome_trace/stack_bytes.h"
#include "fr_dump/model/clipper.h"

namespace contprof::kineto {
namespace {

class ImportedSource final : public StoredSource {
 public:
  ImportedSource(std::shared_ptr<const ImportedProcess> process, Period range)
      : process_(std::move(process)), info_(process_->info) {
    extent_.range = {std::max(range.begin_ns, info_.begin_ns),
                     std::min(range.end_ns, info_.end_ns)};
    const bool is_cut =
        extent_.range.begin_ns > info_.begin_ns || extent_.range.end_ns < info_.end_ns;
    for (const Lane lane : kLanes) {
      // A double has lost the last nanoseconds of a long time.
      const std::int64_t held_ns =
          std::llround(info_.coverage.held_s[std::string(name_of(lane))] * 1e9);
      const bool is_whole = held_ns + kRoundingNs >= info_.end_ns - info_.begin_ns;
      extent_.whole[index_of(lane)] = {{is_whole ? 0 : info_.end_ns - held_ns, info_.end_ns}};
    }
    extent_.tidy();
    if (!is_cut) return;
    info_.begin_ns = extent_.range.begin_ns;
    info_.end_ns = extent_.range.end_ns;
    info_.window_s = extent_.range.seconds();
    info_.coverage.buffer_for_window = 0;
    for (const Lane lane : kLanes) {
      info_.coverage.held_s[std::string(name_of(lane))] = extent_.seconds_of(lane);
    }
  }

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return process_->warnings; }
  std::optional<Extent> extent() const override { return extent_; }
  std::uint64_t expected_events() const override { return process_->events; }

  void read(EventSink& sink) override {
    Clipper clipper(extent_.range, sink);
    std::vector<Frame> frames;
    sink.begin(info_);
    for (const Section section : {Section::kOpen, Section::kOverview, Section::kDetail}) {
      sink.section(section);
      RunReader reader(*process_->file, process_->sections[index_of(section)],
                       [&](const BlockHead& block) {
                         return extent_.range.meets({block.begin_ns, block.end_ns}) &&
                                sink.wants(section, block.begin_ns, block.end_ns);
                       });
      for (Record record; reader.next(record);) {
        const Head& head = record.head;
        read_frames(record.stack, frames);
        clipper.event({head.category, head.flags, head.tid, head.start_ns, head.end_ns, head.number,
                       record.name, record.args, frames});
      }
      clipper.flush();
    }
    sink.end(info_);
  }

 private:
  static constexpr std::int64_t kRoundingNs = 1000;

  std::shared_ptr<const ImportedProcess> process_;
  RecordingInfo info_;
  Extent extent_;
};

}  // namespace

std::unique_ptr<StoredSource> open_imported(std::shared_ptr<const ImportedProcess> process,
                                            Period range) {
  return std::make_unique<ImportedSource>(std::move(process), range);
}

}  // namespace contprof::kineto
