#include "fr_dump/analysis/explain/memory/growth_parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {
namespace growing {

using memory::Row;

struct Part {
  double bytes = 0;
  std::string text;
  std::string advice;
  CodePath path{};
  std::string detail{};
  Diagnosis::Kind kind = Diagnosis::Kind::kGrowth;
};

double rise_of(const memory::History& history, std::int64_t Row::*column,
               const memory::Growth& growth) {
  const memory::Floor floor(history, column);
  return floor.at(growth.end_ns) - floor.at(growth.begin_ns);
}

Part part_of(const Holder& holder) {
  Part part{holder.grown, size_text(holder.bytes) + " still held, " + holder.place(),
            "this looks like a leak, or a cache with no bound: find what keeps what that line "
            "allocates",
            holder.path};
  const std::string what = holder.what();
  if (what == "tensors")
    part.advice += "; a result that is stored without detach() or item() keeps its whole graph";
  if (what.starts_with("native"))
    part.advice = "this looks like a leak in native code, or of objects that keep its memory alive";
  if (!what.empty()) part.detail = "most of that is " + what;
  if (!what.empty() && holder.path.inside)
    part.detail += ", made in " + place_text(*holder.path.inside);
  if (holder.path.lines.empty() && !what.empty())
    part.text += ": " + std::exchange(part.detail, {});
  return part;
}

void add_unaccounted(const MemoryReport& report, const memory::Growth& growth, double bytes,
                     double sampled, std::vector<Part>& parts) {
  const memory::HeapProfile& heap = report.heap;
  const std::string size = size_text(bytes);
  const memory::Growth seen{std::max(heap.begin_ns, growth.begin_ns),
                            std::min(heap.end_ns, growth.end_ns)};
  const double sampled_ns = seen.seconds() * memory::kSecond;
  if (sampled_ns < memory::kSecond / 2.0) {
    return parts.push_back({bytes, size + " came while the heap was not sampled",
                            "run it again with heap_sampling=on, to learn which line holds it"});
  }
  if (!heap.lacks.empty()) {
    return parts.push_back({bytes,
                            size + " is not in the samples, which lack " + short_text(heap.lacks),
                            "ask that tool, or run it again without"});
  }
  const double arenas = static_cast<double>(heap.arenas_grown) *
                        std::max(1.0, growth.seconds() * memory::kSecond / sampled_ns);
  if (arenas - sampled > bytes / 2) {
    Part part{bytes, size + " is in the allocator's arenas but in no live block: fragmentation",
              "a few blocks that stay keep the memory around them, so copy those into one array, "
              "or do that work in a child process"};
    part.kind = Diagnosis::Kind::kFragmented;
    if (!parts.empty()) part.detail = "of the blocks that stay, " + parts.front().text;
    return parts.push_back(std::move(part));
  }
  if (rise_of(report.history, &Row::mapped, seen) < bytes * seen.seconds() / growth.seconds() / 4) {
    return parts.push_back({bytes, size + " had been allocated before, and was being filled",
                            "look for a large buffer, whose pages count once they are written"});
  }
  parts.push_back({bytes,
                   size + " is in no sampled block, so native code has mapped it itself, or an "
                          "allocator of its own keeps it",
                   "look at the native libraries that it calls; Memray's --native follows mmap"});
}

// If more was sampled than came, some lines only replace what they had allocated unseen.
bool put_likeliest_first(std::vector<Part>& parts, double sampled, double came) {
  if (sampled < 1.6 * came || parts.size() < 2) return false;
  const auto misfit = [came](const Part& part) { return std::abs(std::log(part.bytes / came)); };
  const auto likeliest = std::ranges::min_element(parts, {}, misfit);
  std::rotate(parts.begin(), likeliest, likeliest + 1);
  return true;
}

std::string opening(const memory::History& history, const memory::Growth& growth,
                    Diagnosis& diagnosis) {
  const std::string total = size_text(diagnosis.bytes);
  // Its beginning is not sharp, so the steps that came before it may all lie inside.
  const std::int64_t under_way = growth.begin_ns + (growth.end_ns - growth.begin_ns) / 3;
  const double steps_before = memory::Floor(history, &Row::steps).at(under_way);
  if (steps_before >= 3 && rise_of(history, &Row::steps, {under_way, growth.end_ns}) < 1.5) {
    diagnosis.kind = Diagnosis::Kind::kSpike;
    return fmt::format("memory spiked by {} within one step, in {}", total,
                       format_long_time(growth.seconds()));
  }
  if (!growth.has_ended)
    return fmt::format("memory had grown by {}, {} in all", rate_text(history, growth), total);
  diagnosis.kind = Diagnosis::Kind::kLevelled;
  diagnosis.level_s = Period{growth.end_ns, history.back().end_ns}.seconds();
  return fmt::format("memory rose by {} in {}, and has been level for the {} since", total,
                     format_long_time(growth.seconds()), format_long_time(diagnosis.level_s));
}

}  // namespace growing
}  // namespace

std::string rate_text(const memory::History& history, const memory::Growth& growth) {
  const double steps = growing::rise_of(history, &memory::Row::steps, growth);
  const bool is_slow = growth.seconds() > 3600;
  const std::string rate = steps >= 3 ? size_text(growth.bytes / steps) + " a step"
                           : is_slow  ? size_text(growth.bytes_per_second() * 3600) + " an hour"
                                      : size_text(growth.bytes_per_second()) + " a second";
  return rate + " for " + format_long_time(growth.seconds());
}

Diagnosis diagnose_copies(double bytes) {
  Diagnosis diagnosis{Diagnosis::Kind::kCopied, bytes};
  diagnosis.text =
      size_text(bytes) + " is pages that were shared at the fork, and copied on a write";
  diagnosis.advice =
      "even to read a Python object writes its count of references, so give forked workers their "
      "data in NumPy arrays or tensors";
  return diagnosis;
}

Diagnosis diagnose_growth(const MemoryReport& report, const memory::Growth& growth) {
  using growing::Part;
  const memory::History& history = report.history;
  const memory::HeapProfile& heap = report.heap;
  std::vector<Part> parts;
  double sampled = 0;
  double held = 0;
  for (const Holder& holder : growing_holders(heap, growth)) {
    if (holder.grown > 0) parts.push_back(growing::part_of(holder));
    sampled += holder.grown;
    held += holder.grown > holder.bytes / 3 ? holder.bytes : holder.grown;
  }
  const double shared = growing::rise_of(history, &memory::Row::shared, growth);
  const double copied = growing::rise_of(history, &memory::Row::copied, growth);
  parts.push_back({shared, size_text(shared) + " is shared memory that it keeps mapped",
                   "this looks like a leak: a batch from a worker stays in shared memory for as "
                   "long as any part of it is kept, so keep a clone()"});
  const Diagnosis copies = diagnose_copies(copied);
  parts.push_back({copied, copies.text, copies.advice, {}, {}, copies.kind});
  const double rest = growth.bytes - sampled - shared - copied;
  if (rest > growth.bytes / 5) growing::add_unaccounted(report, growth, rest, sampled, parts);
  std::erase_if(parts, [&](const Part& part) { return part.bytes < growth.bytes / 20; });
  std::ranges::stable_sort(parts, std::greater(), &Part::bytes);
  const bool is_unsure = growing::put_likeliest_first(parts, sampled, growth.bytes);

  // Growth that slows down has no one line, but the samples have all of it.
  const memory::Floor own(history, &memory::Row::own_low);
  const double since_sampled = own.at(growth.end_ns) - own.at(heap.begin_ns - 2 * memory::kSecond);
  Diagnosis diagnosis{Diagnosis::Kind::kGrowth,
                      std::max(growth.bytes, std::min(held, since_sampled)), growth.seconds()};
  diagnosis.steps = growing::rise_of(history, &memory::Row::steps, growth);
  diagnosis.text = growing::opening(history, growth, diagnosis);
  if (parts.empty()) {
    diagnosis.text += ", spread over many lines";
    diagnosis.advice = "fr-dump --to pprof has the whole heap";
    return diagnosis;
  }
  diagnosis.text += ": " + parts.front().text;
  diagnosis.path = parts.front().path;
  diagnosis.advice = parts.front().advice;
  if (parts.front().kind != Diagnosis::Kind::kGrowth) diagnosis.kind = parts.front().kind;
  if (diagnosis.kind == Diagnosis::Kind::kLevelled)
    diagnosis.advice =
        "that is how a cache or a warm-up fills: make it smaller, or raise the limit";
  if (diagnosis.kind == Diagnosis::Kind::kSpike)
    diagnosis.advice = "look at that step's input, and bound the size of a batch";

  std::vector<std::string>& evidence = diagnosis.evidence;
  if (!parts.front().detail.empty()) evidence.push_back(parts.front().detail);
  for (const Part& part : std::span(parts).first(std::min<std::size_t>(parts.size(), 5)).subspan(1))
    evidence.push_back("besides, " + part.text);
  if (diagnosis.path.lines.size() > 1) evidence.push_back("its stack is " + diagnosis.path.text());
  if (is_unsure)
    evidence.emplace_back(
        "these lines hold more than was added, so some replace older memory or leave theirs "
        "unused");
  if (sampled > 0) {
    const double part = static_cast<double>(std::min(heap.end_ns, growth.end_ns) -
                                            std::max(heap.begin_ns, growth.begin_ns));
    evidence.push_back(
        fmt::format("sizes by line are estimates, from a sample in each {} during {} of that time",
                    size_text(static_cast<double>(heap.interval)),
                    share_text(part / (growth.seconds() * memory::kSecond))));
  }
  if (heap.lost_samples != 0 || heap.left_out_bytes > heap.interval) {
    evidence.push_back(fmt::format("there was no room for {}, and for {} in small stacks",
                                   counted(heap.lost_samples, "sample"),
                                   size_text(static_cast<double>(heap.left_out_bytes))));
  }
  return diagnosis;
}

}  // namespace contprof::explain
