#include "fr_dump/output/tables/schema.h"

#include <algorithm>
#include <array>

#include "recorder/event.h"

namespace contprof::tables {
namespace {

using C = Column;

constexpr std::array<ColumnSpec, kColumnCount> kColumnSpecs{{
    {C::kName, "name", Type::kText, ""},
    {C::kCategory, "category", Type::kText, "as in the Chrome trace, such as cpu_op"},
    {C::kStart, "start_ns", Type::kInteger, "since the Unix epoch; in a job, on rank 0's clock"},
    {C::kEnd, "end_ns", Type::kInteger, ""},
    {C::kRank, "rank", Type::kOptionalInteger, "null outside a distributed job"},
    {C::kPid, "pid", Type::kInteger, ""},
    {C::kTid, "tid", Type::kInteger, "the thread, or for work on a GPU its stream"},
    {C::kDuration, "duration_ns", Type::kInteger, ""},
    {C::kKind, "kind", Type::kText, "the recorder's finer category, such as span or step"},
    {C::kUnfinished, "unfinished", Type::kFlag, "it was still open at end_ns"},
    {C::kId, "id", Type::kInteger, "unique among all events"},
    {C::kOpId, "op_id", Type::kOptionalInteger, "the innermost op or span around the launch"},
    {C::kCorrelation, "correlation", Type::kOptionalInteger, "shared by a CUDA call and its work"},
    {C::kProcessId, "process_id", Type::kInteger, "a row of processes"},
    {C::kHost, "host", Type::kText, ""},
    {C::kArgs, "args", Type::kJson, "a JSON object"},
    {C::kDump, "dump", Type::kText, "the file, or a stream's folder"},
    {C::kRequestId, "request_id", Type::kText,
     "its argument id, or else request_id, response_id or engine_id"},
    {C::kStep, "step", Type::kOptionalInteger, "a step's index"},
    {C::kOverlapping, "overlapping", Type::kFlag, "it need not nest in its thread's other ranges"},
    {C::kOp, "op", Type::kText, "the name of op_id"},
    {C::kDevice, "device", Type::kInteger, ""},
    {C::kStream, "stream", Type::kInteger, ""},
    {C::kLaunch, "launch_ns", Type::kOptionalInteger, "when the call that launched it began"},
    {C::kBytes, "bytes", Type::kOptionalInteger, ""},
    {C::kSamples, "samples", Type::kInteger, "how many in a row saw this stack and state"},
    {C::kHoldsGil, "holds_gil", Type::kFlag, ""},
    {C::kOnCpu, "on_cpu", Type::kFlag, ""},
    {C::kWaitsForGil, "waits_for_gil", Type::kFlag, ""},
    {C::kWaitsForCpu, "waits_for_cpu", Type::kFlag, ""},
    {C::kStackId, "stack_id", Type::kOptionalInteger, "joins stacks and frames"},
    {C::kStack, "stack", Type::kText, "its frames, outermost first, with ; between them"},
    {C::kDepth, "depth", Type::kInteger, "0 for the outermost frame"},
    {C::kFunction, "function", Type::kText, ""},
    {C::kFile, "file", Type::kText, ""},
    {C::kLine, "line", Type::kOptionalInteger, ""},
    {C::kValue, "value", Type::kReal, ""},
    {C::kGroupName, "group_name", Type::kText, "the process group"},
    {C::kSequence, "sequence", Type::kInteger, "its place in the group, from 1"},
    {C::kBackend, "backend", Type::kText, ""},
    {C::kDtype, "dtype", Type::kText, ""},
    {C::kPeer, "peer", Type::kOptionalInteger, "the other rank of a send or receive"},
    {C::kFailed, "failed", Type::kFlag, "it ended in an error or a timeout"},
    {C::kProgram, "program", Type::kText, ""},
    {C::kJob, "job", Type::kText, ""},
    {C::kWorldSize, "world_size", Type::kOptionalInteger, ""},
    {C::kTriggerKind, "trigger_kind", Type::kText, ""},
    {C::kTriggerReason, "trigger_reason", Type::kText, ""},
    {C::kTriggerTime, "trigger_ns", Type::kInteger, ""},
    {C::kIncident, "incident", Type::kText, "shared by the dumps of one trigger"},
    {C::kClockShift, "clock_shift_ns", Type::kInteger, "what has been added to its times"},
    {C::kOverviewHeld, "overview_held_s", Type::kReal, "for how long the overview is complete"},
    {C::kDetailHeld, "detail_held_s", Type::kReal, "and for how long the short ops are"},
    {C::kOpsRecordedShare, "ops_recorded_share", Type::kReal,
     "of the time; below 1 where max_overhead left gaps"},
    {C::kInfo, "info", Type::kJson, "the recording's whole description, as a JSON object"},
    {C::kCount, "count", Type::kInteger, ""},
    {C::kLabels, "labels", Type::kJson, "those of the option labels, as a JSON object"},
    {C::kVerdict, "verdict", Type::kText, "the incident's"},
    {C::kPosition, "position", Type::kInteger, "1 for an incident's first finding"},
    {C::kCause, "cause", Type::kText, "null if the incident has no finding"},
    {C::kSummary, "summary", Type::kText, ""},
    {C::kMs, "ms", Type::kReal, "the time that it accounts for"},
    {C::kEvidence, "evidence", Type::kText, ""},
    {C::kAdvice, "advice", Type::kText, ""},
    {C::kMeaning, "meaning", Type::kText, ""},
}};

constexpr bool columns_are_in_order() {
  for (std::size_t i = 0; i < kColumnCount; ++i) {
    if (index_of(kColumnSpecs[i].column) != i) return false;
  }
  return true;
}
static_assert(columns_are_in_order());

std::vector<Column> event_with(std::initializer_list<Column> own) {
  std::vector columns{C::kName, C::kStart, C::kEnd, C::kRank, C::kPid, C::kTid, C::kDuration};
  for (const Column column : own) columns.push_back(column);
  for (const Column column : {C::kUnfinished, C::kId, C::kProcessId, C::kHost, C::kArgs}) {
    columns.push_back(column);
  }
  return columns;
}

std::vector<Column> process_with(std::vector<Column> own) {
  for (const Column column : {C::kProcessId, C::kHost, C::kPid, C::kRank}) own.push_back(column);
  return own;
}

}  // namespace

bool TableSpec::has(Column column) const {
  return std::find(columns.begin(), columns.end(), column) != columns.end();
}

const ColumnSpec& spec_of(Column column) { return kColumnSpecs[index_of(column)]; }

std::span<const TableSpec> all_tables() {
  static const std::array<TableSpec, kTableCount> kSpecs{{
      {Table::kSpans,
       "spans",
       event_with({C::kCategory, C::kKind, C::kRequestId, C::kStep, C::kOverlapping}),
       {C::kName, C::kStart, C::kRequestId}},
      {Table::kOps, "ops", event_with({}), {C::kName, C::kStart}, "cpu_op", "op"},
      {Table::kKernels,
       "kernels",
       event_with({C::kDevice, C::kStream, C::kOp, C::kOpId, C::kCorrelation, C::kLaunch}),
       {C::kName, C::kStart, C::kOpId, C::kCorrelation},
       "kernel",
       "kernel"},
      {Table::kTransfers,
       "transfers",
       event_with({C::kCategory, C::kKind, C::kBytes, C::kDevice, C::kStream, C::kOp, C::kOpId,
                   C::kCorrelation, C::kLaunch}),
       {C::kName, C::kStart, C::kOpId, C::kCorrelation}},
      {Table::kCudaCalls,
       "cuda_calls",
       event_with({C::kCategory, C::kKind, C::kOp, C::kOpId, C::kCorrelation}),
       {C::kName, C::kStart, C::kOpId, C::kCorrelation}},
      {Table::kCollectives,
       "collectives",
       event_with(
           {C::kGroupName, C::kSequence, C::kBackend, C::kDtype, C::kBytes, C::kPeer, C::kFailed}),
       {C::kName, C::kStart, C::kSequence},
       "collective",
       "collective"},
      {Table::kSamples,
       "samples",
       event_with({C::kSamples, C::kFunction, C::kFile, C::kLine, C::kStackId, C::kHoldsGil,
                   C::kOnCpu, C::kWaitsForGil, C::kWaitsForCpu}),
       {C::kStart, C::kStackId},
       "thread_state",
       "sample"},
      {Table::kCounters,
       "counters",
       event_with({C::kValue}),
       {C::kName, C::kStart},
       "counter",
       "counter"},
      {Table::kMarks, "marks", event_with({C::kStackId}), {C::kName, C::kStart}, "mark", "mark"},
      {Table::kOtherEvents,
       "other_events",
       event_with({C::kCategory, C::kKind, C::kOpId, C::kCorrelation, C::kStackId}),
       {C::kName, C::kStart}},
      {Table::kStacks, "stacks", process_with({C::kStackId, C::kStack}), {C::kStackId}},
      {Table::kFrames,
       "frames",
       process_with({C::kStackId, C::kDepth, C::kFunction, C::kFile, C::kLine}),
       {C::kStackId, C::kFunction}},
      {Table::kProcesses,
       "processes",
       {C::kProcessId, C::kHost, C::kPid, C::kRank, C::kWorldSize, C::kProgram, C::kJob, C::kStart,
        C::kEnd, C::kTriggerKind, C::kTriggerReason, C::kTriggerTime, C::kIncident, C::kClockShift,
        C::kOverviewHeld, C::kDetailHeld, C::kOpsRecordedShare, C::kInfo, C::kDump},
       {C::kProcessId}},
      {Table::kThreads, "threads", process_with({C::kTid, C::kName}), {C::kTid}},
      {Table::kFindings,
       "findings",
       {C::kIncident, C::kTriggerTime, C::kTriggerKind, C::kHost, C::kLabels, C::kVerdict,
        C::kPosition, C::kCause, C::kSummary, C::kMs, C::kFunction, C::kFile, C::kLine, C::kOp,
        C::kRank, C::kEvidence, C::kAdvice, C::kDump},
       {}},
      {Table::kLosses, "losses", process_with({C::kName, C::kCount, C::kMeaning}), {}},
  }};
  return kSpecs;
}

std::span<const Column> event_columns() {
  static constexpr std::array kOfEvents{C::kName,        C::kCategory,   C::kStart, C::kEnd,
                                        C::kRank,        C::kPid,        C::kTid,   C::kDuration,
                                        C::kKind,        C::kUnfinished, C::kId,    C::kOpId,
                                        C::kCorrelation, C::kProcessId,  C::kHost,  C::kArgs};
  return kOfEvents;
}

}  // namespace contprof::tables
