#include "fr_dump/input/chrome_trace/conversion.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/collective_finder.h"
#include "fr_dump/input/chrome_trace/event_args.h"
#include "fr_dump/input/chrome_trace/nester.h"
#include "fr_dump/input/chrome_trace/own_events.h"
#include "fr_dump/input/chrome_trace/record.h"
#include "fr_dump/model/conventions.h"

namespace contprof::chrome_trace {
namespace {

constexpr std::size_t kMostBeginsSearched = 64;
constexpr std::size_t kBytesPerBegin = 128;

// An end's arguments replace those of its beginning.
std::string_view merged_args(std::string_view first, std::string_view last, ArgsPacker& merged) {
  if (last.empty()) return first;
  std::set<std::string_view> keys;
  merged.clear();
  for (const std::string_view args : {last, first}) {
    for_each_arg(args, [&](std::string_view key, const ArgValue& value) {
      if (keys.insert(key).second) merged.add(key, value);
    });
  }
  return merged.bytes();
}

// Makes one range of a `B` and its `E`, or of a `b` and its `e`. What never ends is unfinished at
// `end_ns`. Returns how many ends had no beginning.
std::uint64_t pair_edges(Sorter<ByTimeOfEdge>& edges, std::int64_t end_ns, std::size_t most_bytes,
                         const RecordVisitor& emit) {
  std::map<std::uint64_t, std::vector<std::string>> begun;
  std::size_t bytes = 0;
  std::uint64_t unmatched = 0;
  ArgsPacker args;
  const auto close = [&emit](Record range, std::int64_t ns) {
    range.head.role = Role::kWhole;
    range.head.end_ns = ns;
    emit(range);
  };
  edges.drain([&](const Record& edge) {
    std::vector<std::string>& stack = begun[edge.head.pair];
    if (edge.head.role == Role::kBegin) {
      stack.emplace_back().reserve(edge.size());
      edge.append_to(stack.back());
      bytes += edge.size() + kBytesPerBegin;
      if (bytes <= most_bytes) return;
      throw BadTrace("its B events that have no E yet take more than " + format_bytes(most_bytes) +
                     " at one time, which is the limit; check that its writer ends them");
    }
    // As in Perfetto, an end that has a name closes only a range of that name.
    const auto last =
        stack.rbegin() + static_cast<std::ptrdiff_t>(std::min(stack.size(), kMostBeginsSearched));
    const auto match = std::find_if(stack.rbegin(), last, [&edge](const std::string& begin) {
      return edge.name.empty() || Record::at(begin.data()).name == edge.name;
    });
    if (match == last) {
      ++unmatched;
    } else {
      Record range = Record::at(match->data());
      bytes -= range.size() + kBytesPerBegin;
      if (range.head.category != Category::kCudaCall) {
        range.args = merged_args(range.args, edge.args, args);
      }
      close(range, edge.head.start_ns);
      stack.erase(std::prev(match.base()));
    }
    if (stack.empty()) begun.erase(edge.head.pair);
  });
  for (const auto& [pair, stack] : begun) {
    for (const std::string& begin : stack) {
      Record range = Record::at(begin.data());
      range.head.flags |= kUnfinished;
      close(range, end_ns);
    }
  }
  return unmatched;
}

constexpr std::int64_t kLongNs = 1'000'000;
// Later than this, in 1973, a time counts from the epoch and not from a boot or a trace's start.
constexpr std::int64_t kFirstEpochNs = 100'000'000'000'000'000;

bool takes_part_in_nesting(const Head& head) {
  constexpr std::array kNesting{Category::kOp,       Category::kAnnotation, Category::kNvtx,
                                Category::kCudaCall, Category::kGc,         Category::kCompile,
                                Category::kImported, Category::kPythonCall};
  return (head.flags & kOverlapping) == 0 && std::ranges::count(kNesting, head.category) != 0;
}

// As the recorder would, so that what reads only the overview finds the same in it.
Section section_for(const Head& head, std::int64_t end_ns) {
  const bool is_open = (head.flags & kUnfinished) != 0 && head.end_ns >= end_ns;
  if (is_open && !is_on_device(head.category)) return Section::kOpen;
  const bool is_short = traits(head.category).placement == Placement::kIfLong &&
                        head.end_ns - head.start_ns < kLongNs;
  return is_short ? Section::kDetail : Section::kOverview;
}

}  // namespace

Conversion::Conversion(const Limits& limits)
    : limits_(limits),
      edges_(limits.sort),
      by_start_(limits.sort),
      mapper_(tracks_, tally_, [this](const Record& record) {
        const bool is_edge = record.head.role == Role::kBegin || record.head.role == Role::kEnd;
        is_edge ? edges_.add(record) : by_start_.add(record);
      }) {}

std::int64_t Conversion::choose_shift(std::vector<std::string>& warnings) const {
  // Tools that merge traces add the base to each time, and leave it in.
  const bool has_base_in_it = facts_.base_ns > kFirstEpochNs && tally_.first_ns >= facts_.base_ns;
  const std::int64_t base_ns = has_base_in_it ? 0 : facts_.base_ns;
  if (tally_.first_ns + base_ns >= 0 || tally_.last_ns + base_ns > kFirstEpochNs) return base_ns;
  const double seconds = -static_cast<double>(tally_.first_ns + base_ns) / 1e9;
  warnings.push_back("its times begin below zero, so all are " + format_seconds(seconds) +
                     " later here");
  return -tally_.first_ns;
}

void Conversion::describe(TrackTable::Layout& layout) const {
  for (RecordingInfo& info : layout.processes) {
    const auto own = std::ranges::find(facts_.own_pids, info.pid);
    if (own != facts_.own_pids.end()) {
      auto threads = std::move(info.threads);
      info = facts_.own[own - facts_.own_pids.begin()];
      info.threads = std::move(threads);
      continue;
    }
    if (&info == &layout.processes.front()) {
      info.rank = facts_.rank;
      info.groups = facts_.groups;
    }
    info.written_by = "torch.profiler";
    if (info.program.empty()) info.program = "an unnamed program";
    info.host = facts_.host;
    if (info.host.empty()) {
      info.host = info.rank ? "rank " + std::to_string(info.rank->rank) + "'s host" : "its host";
    }
    info.sources["torch"] = tally_.has_ops ? "on" : "off: profile with ProfilerActivity.CPU";
    info.sources["gpu"] = tally_.has_gpu ? "on" : "off: profile with ProfilerActivity.CUDA";
    info.sources["python"] = "off: a torch.profiler trace has no samples";
  }
}

void Conversion::settle(RecordingInfo& info, Period time) const {
  if (info.trigger.kind !=
      TriggerKind::kNone) {  // it is fr-dump's own, and says more than its events do
    info.begin_ns = info.begin_ns != 0 ? std::min(info.begin_ns, time.begin_ns) : time.begin_ns;
    info.end_ns = std::max(info.end_ns, time.end_ns);
    return;
  }
  info.begin_ns = time.begin_ns;
  info.end_ns = time.end_ns;
  info.trigger.kind = TriggerKind::kImport;
  info.trigger.reason = "the end of a trace";
  info.trigger.time_ns = time.end_ns;
  info.window_s = time.seconds();
  for (const Lane lane : kLanes) info.coverage.held_s[std::string(name_of(lane))] = time.seconds();
  info.coverage.overview_threshold_ms = kLongNs / 1e6;
}

void Conversion::sweep(const TrackTable::Layout& layout, std::int64_t shift_ns, StackTable& stacks,
                       Sorter<ByEnd>& by_end) {
  const std::int64_t last_ns = std::min(tally_.last_ns + shift_ns, kLatestNs);
  const RecordVisitor place = [&](Record record) {
    const std::int64_t own_end_ns = layout.processes[record.head.process].end_ns;
    record.head.section =
        index_of(section_for(record.head, own_end_ns != 0 ? own_end_ns : last_ns));
    by_end.add(record);
  };
  Nester nester(limits_.open_bytes, place);
  MemoryCounters memory(place);
  CollectiveFinder collectives(layout.processes, place);
  std::map<std::uint32_t, std::int64_t> step_ends;
  const RecordVisitor nest = [&](const Record& record) {
    if (record.head.category == Category::kStep) {
      std::int64_t& end_ns = step_ends[record.head.track];
      if (record.head.start_ns < end_ns) {  // a thread's steps follow each other
        const std::string name = std::string(kStepPrefix) + std::to_string(record.head.number);
        Record range{record.head, name, record.args};
        range.head.category = Category::kAnnotation;
        return place(range);
      }
      end_ns = record.head.end_ns;
    }
    takes_part_in_nesting(record.head) ? nester.add(record) : place(record);
  };
  OwnEvents own(limits_.open_bytes, stacks, nest);

  by_start_.drain([&](Record record) {
    Head& head = record.head;
    // CUPTI gives 0 for a time that it does not know, which would add decades to the trace.
    const bool is_untimed = last_ns > kFirstEpochNs && head.start_ns + shift_ns <= 0;
    head.start_ns += shift_ns;
    head.end_ns = std::min(head.end_ns + shift_ns, kLatestNs);
    if (is_untimed || head.start_ns > kLatestNs) {
      ++tally_.lost[is_on_device(head.category) ? "gpu_untimed" : "bad_time"];
      return;
    }
    const TrackTable::Place& where = layout.places[head.track];
    head.process = where.process;
    head.track = where.thread;
    if (!is_on_device(head.category)) head.tid = where.tid;
    if (head.role == Role::kMemory) {
      nester.add_memory(head);
      memory.add(record);
    } else if (!facts_.own.empty()) {
      own.add(record, where.side);
    } else {
      collectives.add(record);
      nest(record);
    }
  });
  nester.finish();
  collectives.finish();
}

std::vector<ImportedProcess> Conversion::finish(const std::shared_ptr<ImportedEvents>& store) {
  if (tally_.records == 0 && facts_.own.empty()) return {};
  if (tally_.records == 0) tally_.first_ns = tally_.last_ns = 0;
  const std::uint64_t unmatched = pair_edges(edges_, tally_.last_ns, limits_.open_bytes,
                                             [this](const Record& range) { by_start_.add(range); });
  if (unmatched != 0) tally_.lost["unmatched_end"] = unmatched;
  std::vector<std::string> warnings;
  TrackTable::Layout layout = tracks_.lay_out(facts_.own_pids);
  describe(layout);
  Sorter<ByEnd> sorted(limits_.sort);
  sweep(layout, choose_shift(warnings), store->stacks, sorted);

  std::vector<ImportedProcess> processes(layout.processes.size());
  std::vector<Period> times(processes.size(), {kLatestNs, 0});

  Run* run = nullptr;
  sorted.drain([&](const Record& record) {
    const Head& head = record.head;
    Run* const wanted = &processes[head.process].sections[head.section];
    if (run != nullptr && run != wanted) *run = store->file.end_run();
    run = wanted;
    store->file.add(record, {head.start_ns, head.end_ns});
    ++processes[head.process].events;
    times[head.process] = times[head.process].hull({head.start_ns, head.end_ns});
  });
  if (run != nullptr) *run = store->file.end_run();

  for (std::size_t i = 0; i < processes.size(); ++i) {
    settle(processes[i].info = std::move(layout.processes[i]), times[i]);
    processes[i].store = store;
  }
  std::erase_if(processes,
                [](const ImportedProcess& one) { return one.info.begin_ns > one.info.end_ns; });
  if (processes.empty()) return {};
  processes.front().warnings = std::move(warnings);
  CoverageInfo& coverage = processes.front().info.coverage;
  for (const auto& [name, count] : tally_.lost) coverage.lost[name] += count;
  if (tally_.arrows != 0) {
    coverage.left_out.push_back("arrows that are not from a launch to its GPU work: " +
                                std::to_string(tally_.arrows));
  }
  return processes;
}

}  // namespace contprof::chrome_trace
