#include "dump/export/frd.h"

#include "dump/frd/writer.h"

namespace contprof {

void write_frd(std::span<Process> processes, const ExportOptions& /*options*/, Output& output) {
  Process& process = processes.front();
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
  process.with_source([&writer](EventSource& source) { source.read(writer); });
}

}  // namespace contprof
