#include "recorder/collective.h"

#include "recorder/ring/current.h"

namespace contprof {

OpenSpan begin_collective(const CollectiveCall& call) {
  Writer* writer = current_writer();
  if (writer == nullptr || writer->ring().is_paused()) return {};
  ArgsBuilder args;
  args.add("group", call.group).add("backend", call.backend).add("dtype", call.dtype);
  args.add("bytes", static_cast<std::int64_t>(call.bytes));
  if (call.peer >= 0) args.add("peer", call.peer);
  const OpenRef ref =
      writer->begin(Category::kCollective, writer->intern(Category::kCollective, call.kind), 0,
                    args.bytes(), kOverlapping, call.sequence);
  if (!ref) writer->ring().count(Loss::kTooManyOpen);
  return {ref ? attached_epoch() : 0, ref};
}

void end_collective(const OpenSpan& open, bool failed) {
  end_span(open, {}, {}, Category::kCollective, kOverlapping | (failed ? kFailed : 0));
}

}  // namespace contprof
