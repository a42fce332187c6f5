#include "fr_dump/input/chrome_trace/nester.h"

#include <algorithm>

#include "fr_dump/input/chrome_trace/record.h"
#include "recorder/args.h"

namespace contprof::chrome_trace {
namespace {

constexpr std::size_t kMostSearched = 64;

// Of two that cross, the one with the lower claim gives way. A record_function range begins inside
// one Python call and ends inside another, and it is the one that people look for.
int claim_of(Category category) {
  if (category == Category::kPythonCall || category == Category::kImported) return 0;
  return category == Category::kCudaCall ? 1 : 2;
}

}  // namespace

Nester::Stack& Nester::stack_after(std::uint32_t thread, std::int64_t ns) {
  if (thread >= stacks_.size()) stacks_.resize(thread + std::size_t{1});
  Stack& stack = stacks_[thread];
  while (!stack.open.empty() && stack.open.back().end_ns <= ns) pop(stack, 0);
  return stack;
}

bool Nester::make_way(Stack& stack, const Head& range) {
  std::size_t crossed = 0;
  for (auto open = stack.open.rbegin(); open != stack.open.rend(); ++open, ++crossed) {
    if (open->end_ns >= range.end_ns) break;
    if (claim_of(open->category) >= claim_of(range.category) || crossed == kMostSearched) {
      return false;
    }
  }
  for (; crossed > 0; --crossed) pop(stack, kOverlapping);
  return true;
}

void Nester::add(Record range) {
  Stack& stack = stack_after(range.head.track, range.head.start_ns);
  const bool has_room =
      bytes_left_ > 0 || (stack.open.size() < stack.open.capacity() &&
                          stack.bytes.size() + range.size() <= stack.bytes.capacity());
  if (!has_room || !make_way(stack, range.head)) {
    range.head.flags |= kOverlapping;
    return emit_(range);
  }
  bytes_left_ += stack.capacity();
  stack.open.push_back({range.head.end_ns, stack.bytes.size(), range.head.category});
  range.append_to(stack.bytes);
  bytes_left_ -= stack.capacity();
}

void Nester::add_memory(const Head& change) {
  std::vector<Open>& open = stack_after(change.track, change.start_ns - 1).open;
  const auto last =
      open.rbegin() + static_cast<std::ptrdiff_t>(std::min(open.size(), kMostSearched));
  const auto op = std::find_if(open.rbegin(), last,
                               [](const Open& range) { return range.category == Category::kOp; });
  if (op == last) return;
  const bool is_release = static_cast<std::int64_t>(change.number) < 0;
  (is_release ? op->freed : op->allocated) += is_release ? -change.number : change.number;
}

void Nester::pop(Stack& stack, Flags flags) {
  const Open open = stack.open.back();
  Record range = Record::at(stack.bytes.data() + open.offset);
  range.head.flags |= flags;
  if (open.allocated != 0 || open.freed != 0) {
    ArgsBuilder memory;
    memory.add("allocated_bytes", static_cast<std::int64_t>(open.allocated));
    memory.add("freed_bytes", static_cast<std::int64_t>(open.freed));
    range.args = args_.assign(range.args).append(memory.bytes());
  }
  emit_(range);
  stack.open.pop_back();
  stack.bytes.resize(open.offset);
}

void Nester::finish() {
  for (Stack& stack : stacks_) {
    while (!stack.open.empty()) pop(stack, 0);
  }
  stacks_.clear();
}

void MemoryCounters::add(const Record& change) {
  if (totals_.size() > kMostTracks) totals_.clear();
  Totals& totals = totals_[{change.head.process, std::string(change.name)}];
  totals.allocated += change.head.number;  // torch 1.8 gave no totals
  for_each_arg(change.args, [&](std::string_view key, const ArgValue& value) {
    const auto bytes = static_cast<std::uint64_t>(std::get<std::int64_t>(value));
    if (key == "Total Allocated") {
      totals.allocated = bytes;
    } else if (bytes != totals.reserved) {
      emit(change, " reserved_bytes", totals.reserved = bytes);
    }
  });
  emit(change, " allocated_bytes", totals.allocated);
}

void MemoryCounters::emit(const Record& change, std::string_view what, std::uint64_t bytes) {
  const std::string name = std::string(change.name).append(what);
  ArgsBuilder args;
  Record counter{change.head, name, args.add("value", static_cast<std::int64_t>(bytes)).bytes()};
  counter.head.role = Role::kWhole;
  counter.head.number = 0;
  emit_(counter);
}

}  // namespace contprof::chrome_trace
