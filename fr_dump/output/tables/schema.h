// These are the tables that SQLite, CSV and contprof.load() all give. docs/tables.md describes
// them.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "recorder/event.h"
#include "recorder/loss.h"

namespace contprof::tables {

enum class Type : std::uint8_t { kInteger, kOptionalInteger, kReal, kFlag, kText, kJson };

// A column has one type and one meaning, whichever table it is in.
enum class Column : std::uint8_t {
  kName,
  kCategory,
  kStart,
  kEnd,
  kRank,
  kPid,
  kTid,
  kDuration,
  kKind,
  kUnfinished,
  kId,
  kOpId,
  kCorrelation,
  kProcessId,
  kHost,
  kArgs,
  kDump,
  kRequestId,
  kStep,
  kOverlapping,
  kOp,
  kDevice,
  kStream,
  kLaunch,
  kBytes,
  kSamples,
  kHoldsGil,
  kOnCpu,
  kWaitsForGil,
  kWaitsForCpu,
  kStackId,
  kStack,
  kDepth,
  kFunction,
  kFile,
  kLine,
  kValue,
  kGroupName,
  kSequence,
  kBackend,
  kDtype,
  kPeer,
  kFailed,
  kProgram,
  kJob,
  kWorldSize,
  kTriggerKind,
  kTriggerReason,
  kTriggerTime,
  kIncident,
  kClockShift,
  kOverviewHeld,
  kDetailHeld,
  kOpsRecordedShare,
  kInfo,
  kCount,
  kLabels,
  kVerdict,
  kPosition,
  kCause,
  kSummary,
  kMs,
  kEvidence,
  kAdvice,
  kMeaning,
};
inline constexpr std::size_t kColumnCount = static_cast<std::size_t>(Column::kMeaning) + 1;

struct ColumnSpec {
  Column column;
  std::string_view name;
  Type type;
  std::string_view meaning;
};

// Every event is in just one of the tables up to kOtherEvents, and `events` is their union.
enum class Table : std::uint8_t {
  kSpans,
  kOps,
  kKernels,
  kTransfers,
  kCudaCalls,
  kCollectives,
  kSamples,
  kCounters,
  kMarks,
  kOtherEvents,
  kStacks,
  kFrames,
  kProcesses,
  kThreads,
  kFindings,
  kLosses,
};
inline constexpr std::size_t kTableCount = static_cast<std::size_t>(Table::kLosses) + 1;
using TableSet = std::bitset<kTableCount>;

struct TableSpec {
  Table table;
  std::string_view name;
  std::vector<Column> columns;
  std::vector<Column> indexed;
  // If all its events have the same, it has no such columns.
  std::string_view category = {};  // NOLINT(readability-redundant-member-init): for -Wextra
  std::string_view kind = {};      // NOLINT(readability-redundant-member-init)

  bool has(Column column) const;
};

constexpr bool holds_events(Table table) { return table <= Table::kOtherEvents; }

const ColumnSpec& spec_of(Column column);
std::span<const TableSpec> all_tables();
std::span<const Column> event_columns();

}  // namespace contprof::tables
