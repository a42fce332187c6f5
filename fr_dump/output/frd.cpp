#include "fr_dump/output/frd.h"

#include "dump/frd/writer.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/input/joined.h"
#include "fr_dump/model/stage.h"

namespace contprof {
namespace {

class AttachingStage final : public selecting::Stage {
 public:
  AttachingStage(EventSink& next, const StoredSource& source) : Stage(next), source_(source) {}

  void end(const RecordingInfo& info) override {
    RecordingInfo with_attachments = info;
    with_attachments.attachments.merge(source_.attachments());
    next().end(with_attachments);
  }

 private:
  const StoredSource& source_;
};

void write_one_dump(Process& process, Output& output) {
  frd::Writer writer(output);
  if (const std::optional<Extent>& extent = process.extent()) {
    frd::Checkpoint held;
    held.time = extent->range;
    for (const Lane lane : kLanes) {
      for (const Period& time : extent->whole[index_of(lane)]) {
        held.whole.push_back({std::string(name_of(lane)), time});
      }
    }
    writer.put_in_footer(std::move(held));
  }
  process.with_source([&writer](StoredSource& source) {
    AttachingStage stage(writer, source);
    source.read(stage);
  });
}

}  // namespace

void write_frd(std::span<Process> processes, const ExportOptions& /*options*/, Output& output) {
  std::vector<JoinedProcess> joined = join_overlapping(processes);
  if (joined.size() == 1) return write_one_dump(joined.front().process(), output);
  frd::write_merged(output, joined.size(), [&joined](std::size_t index, Output& member) {
    write_one_dump(joined[index].process(), member);
  });
}

}  // namespace contprof
