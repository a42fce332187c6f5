#include "fr_dump/output/tables/event_rows.h"

#include "fr_dump/model/conventions.h"
#include "fr_dump/output/common/trace_events.h"

namespace contprof::tables {
namespace {

Table table_for(Category category) {
  switch (category) {
    case Category::kOp:
      return Table::kOps;
    case Category::kAnnotation:
    case Category::kSpan:
    case Category::kStep:
    case Category::kObservation:
    case Category::kNvtx:
      return Table::kSpans;
    case Category::kKernel:
      return Table::kKernels;
    case Category::kMemcpy:
    case Category::kMemset:
      return Table::kTransfers;
    case Category::kCudaCall:
      return Table::kCudaCalls;
    case Category::kCollective:
      return Table::kCollectives;
    case Category::kSample:
      return Table::kSamples;
    case Category::kCounter:
      return Table::kCounters;
    case Category::kMark:
      return Table::kMarks;
    default:
      return Table::kOtherEvents;
  }
}

void set_from_arg(Row& row, Column column, const ArgValue& value) {
  const bool is_text = spec_of(column).type == Type::kText;
  const auto* text = std::get_if<std::string_view>(&value);
  const auto* whole = std::get_if<std::int64_t>(&value);
  if (is_text && text != nullptr) row.set_text(column, *text);
  if (is_text && whole != nullptr) row.set_text_of(column, *whole);
  if (!is_text && whole != nullptr) row.set(column, *whole);
}

// A column is null if its argument is missing.
void set_from_args(Row& row, std::string_view args,
                   std::initializer_list<std::pair<std::string_view, Column>> columns) {
  for (const auto& [key, column] : columns) row.clear(column);
  for_each_arg(args, [&row, &columns](std::string_view name, const ArgValue& value) {
    for (const auto& [key, column] : columns) {
      if (key == name) set_from_arg(row, column, value);
    }
  });
}

void set_frame(Row& row, const Frame& frame) {
  row.set_text(Column::kFunction, frame.function);
  row.set_text(Column::kFile, frame.file);
  row.set(Column::kLine, frame.line);
}

void set_flag(Row& row, Column column, Flags flags, Flags flag) {
  row.set(column, (flags & flag) != 0 ? 1 : 0);
}

}  // namespace

EventRows::EventRows(RowSink& sink, TableSet wanted)
    : sink_(sink),
      wanted_(wanted),

      flames_([this](const FrameSlice& frame) { write_frame(frame); }) {}

void EventRows::begin_process(const Recording& process, std::int64_t shift_ns,
                              const GpuLinks* links) {
  process_ = &process;
  gaps_ = {};
  shift_ns_ = shift_ns;
  links_ = links;
  ids_before_ = last_id_;
  stacks_ = StackTable();
  stacks_before_ = last_stack_id_;
  const RecordingInfo& info = process.info();
  row_.set(Column::kProcessId, ++process_id_);
  row_.set(Column::kPid, info.pid);
  info.rank ? row_.set(Column::kRank, info.rank->rank) : row_.clear(Column::kRank);
  row_.set_text(Column::kHost, info.host);
  row_.set_text(Column::kDump, process.path());
}

void EventRows::event(const Event& event) {
  ++last_id_;
  if (event.category == Category::kSample && wanted_[index_of(Table::kOtherEvents)]) {
    flames_.add(event);
  }
  gaps_.add(event);
  // Its row would count in sums over what was selected.
  if (is_unselected_gap(event)) return static_cast<void>(omits_gaps_ = true);
  const Table table = table_for(event.category);
  // Whatever is wanted, so that stacks have the same ids.
  set_stack(event);
  if (!wanted_[index_of(table)]) return;

  const std::string_view name = is_on_device(event.category) ? kernel_names_.readable(event.name)
                                                             : trace_name(event, made_name_);
  set_common({last_id_, name, trace_category(event), traits(event.category).name}, event.tid,
             {event.start_ns, event.end_ns}, event.flags);
  set_args(event);
  if (table == Table::kSpans) set_span(event);
  if (table == Table::kCollectives) set_collective(event);
  if (table == Table::kSamples) set_sample(event);
  if (table == Table::kCounters) row_.set_real(Column::kValue, number_arg(event.args, "value"));
  if (is_on_device(event.category)) set_work(event);
  if (table == Table::kCudaCalls) {
    row_.set(Column::kCorrelation, static_cast<std::int64_t>(event.number));
    set_launch(links_->call(static_cast<Ordinal>(last_id_ - ids_before_)));
  }
  sink_.add(table, row_);
}

void EventRows::end(const RecordingInfo& info) {
  flames_.finish();
  const Coverage& coverage = process_->coverage();
  if (coverage.is_cut) write_missing_parts(coverage);
  gaps_.normalize();
  row_.set_real(Column::kOpsRecordedShare, gaps_.of_ops.share_outside(coverage.range));
  write_process_rows(info, shift_ns_, row_, sink_);
}

void EventRows::set_common(const Identity& identity, std::uint32_t tid, Period time, Flags flags) {
  row_.set(Column::kId, identity.id);
  row_.set_text(Column::kName, identity.name);
  row_.set_text(Column::kCategory, identity.category);
  row_.set_text(Column::kKind, identity.kind);
  row_.set(Column::kStart, time.begin_ns + shift_ns_);
  row_.set(Column::kEnd, time.end_ns + shift_ns_);
  row_.set(Column::kDuration, time.end_ns - time.begin_ns);
  row_.set(Column::kTid, tid);
  set_flag(row_, Column::kUnfinished, flags, kUnfinished);
  row_.clear(Column::kOpId);
  row_.clear(Column::kCorrelation);
}

// What only a table's own columns would tell is here too, as `events` is all that CSV has.
void EventRows::set_args(const Event& event) {
  args_.clear();
  Json json(args_);
  json.open('{');
  if (!event.args.empty()) {
    TraceArgs recorded;
    recorded.of(event.args).hidden_key = event.category == Category::kImported ? "cat" : "";
    recorded.for_each_recorded(
        [&json](std::string_view key, const ArgValue& value) { json.field(key, value); },
        [&json](std::string_view key, std::string_view array) { json.key(key).raw(array); });
  }
  if (event.category == Category::kSample) json.field("samples", event.number);
  if (event.category == Category::kCollective) json.field("sequence", event.number);
  if (event.category == Category::kTask) json.field("task", event.number);
  if ((event.flags & kFailed) != 0) json.field("failed", true);
  json.close('}');
  row_.set_json(Column::kArgs, args_);
}

void EventRows::set_span(const Event& span) {
  request_id_ = RequestIds(span).main();
  request_id_.empty() ? row_.clear(Column::kRequestId)
                      : row_.set_text(Column::kRequestId, request_id_);
  row_.set(Column::kStep, static_cast<std::int64_t>(span.number));
  if (span.category != Category::kStep) row_.clear(Column::kStep);
  set_flag(row_, Column::kOverlapping, span.flags, kOverlapping);
}

void EventRows::set_work(const Event& work) {
  row_.set(Column::kTid, stream_of(work));
  row_.set(Column::kStream, stream_of(work));
  row_.set(Column::kDevice, device_of(work));
  row_.set(Column::kCorrelation, static_cast<std::int64_t>(work.number));
  if (work.category != Category::kKernel) {
    set_from_args(row_, work.args, {{"bytes", Column::kBytes}});
  }
  const GpuLinks::Work* linked = links_->work(static_cast<Ordinal>(last_id_ - ids_before_));
  set_launch(linked != nullptr ? links_->launch_of(*linked) : nullptr);
}

void EventRows::set_launch(const GpuLinks::Call* call) {
  row_.clear(Column::kLaunch);
  row_.clear(Column::kOp);
  if (call == nullptr) return;
  row_.set(Column::kLaunch, call->start_ns + shift_ns_);
  if (call->owner == 0) return;
  row_.set(Column::kOpId, ids_before_ + call->owner);
  row_.set_text(Column::kOp, links_->owner_name(*call));
}

void EventRows::set_collective(const Event& collective) {
  set_from_args(row_, collective.args,
                {{"group", Column::kGroupName},
                 {"backend", Column::kBackend},
                 {"dtype", Column::kDtype},
                 {"bytes", Column::kBytes},
                 {"peer", Column::kPeer}});
  row_.set(Column::kSequence, static_cast<std::int64_t>(collective.number));
  set_flag(row_, Column::kFailed, collective.flags, kFailed);
}

void EventRows::set_sample(const Event& sample) {
  row_.set(Column::kSamples, static_cast<std::int64_t>(sample.number));
  set_flag(row_, Column::kHoldsGil, sample.flags, kHoldsGil);
  set_flag(row_, Column::kOnCpu, sample.flags, kOnCpu);
  set_flag(row_, Column::kWaitsForGil, sample.flags, kWaitsForGil);
  set_flag(row_, Column::kWaitsForCpu, sample.flags, kWaitsForCpu);
}

// It sets stack_id, and function, file and line to the innermost frame's.
void EventRows::set_stack(const Event& event) {
  if (event.stack.empty()) {
    for (const Column column : {Column::kStackId, Column::kFunction, Column::kFile, Column::kLine})
      row_.clear(column);
    return;
  }
  // A stack that is cut is another than the same frames whole.
  std::vector<Frame> frames((event.flags & kStackCut) != 0 ? 1 : 0);
  frames.insert(frames.end(), event.stack.begin(), event.stack.end());
  const std::int64_t id = stacks_before_ + stacks_.stack_id(frames);
  row_.set(Column::kStackId, id);
  if (id > last_stack_id_) write_stack(event);
  last_stack_id_ = std::max(last_stack_id_, id);
  set_frame(row_, event.stack.back());
}

void EventRows::write_stack(const Event& event) {
  if (wanted_[index_of(Table::kStacks)]) {
    const auto label = event.category == Category::kNativeStack ? native_frame_label : frame_label;
    std::string text = (event.flags & kStackCut) != 0 ? "...;" : "";
    for (const Frame& frame : event.stack) text += label(frame) + ';';
    text.pop_back();
    row_.set_text(Column::kStack, text);
    sink_.add(Table::kStacks, row_);
  }
  if (!wanted_[index_of(Table::kFrames)]) return;
  std::int64_t depth = 0;
  for (const Frame& frame : event.stack) {
    set_frame(row_, frame);
    row_.set(Column::kDepth, depth++);
    sink_.add(Table::kFrames, row_);
  }
}

void EventRows::write_frame(const FrameSlice& frame) {
  made_name_ = frame_label({frame.function, frame.file, frame.line});
  set_common({--last_derived_id_, made_name_, "python_sample", "frame"}, frame.tid,
             {frame.start_ns, frame.end_ns}, 0);
  row_.clear(Column::kStackId);
  args_.clear();
  Json json(args_);
  json.open('{').field("function", frame.function).field("file", frame.file);
  json.field("line", frame.line).field("samples", frame.samples).close('}');
  row_.set_json(Column::kArgs, args_);
  sink_.add(Table::kOtherEvents, row_);
}

// Without these, a time that was not recorded would look idle.
void EventRows::write_missing_parts(const Coverage& coverage) {
  row_.clear(Column::kStackId);
  row_.set_json(Column::kArgs, "{}");
  for (const auto& [time, held] : coverage.parts()) {
    if (held == Coverage::Held::kBoth) continue;
    set_common({--last_derived_id_, kHeldNames[index_of(held)], "loss", "loss"},
               process_->info().pid, time, 0);
    sink_.add(Table::kOtherEvents, row_);
  }
}

}  // namespace contprof::tables
