#include "fr_dump/input/chrome_trace/collective_finder.h"

#include <algorithm>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/json_scanner.h"
#include "fr_dump/input/common/torch_names.h"
#include "recorder/args.h"

namespace contprof::chrome_trace {
namespace {

constexpr std::size_t kMostCallsInFlight = 16384;
constexpr std::size_t kMostLaunchesInACall = 8;
constexpr std::size_t kLongestGroupName = 64;

Value first_item_of(std::string_view json) {
  Scanner scanner(json, Quotes::kStrict);
  Value first;
  return scanner.take('[') && scanner.value(first, Scanner::Place::kItem) ? first : Value();
}

std::int64_t whole_arg(std::string_view args, std::string_view key) {
  const double number = number_arg(args, key).value_or(0);
  return number > 0 && number < 1e18 ? static_cast<std::int64_t>(number) : 0;
}

// Of its first input.
std::int64_t elements_in(std::string_view args) {
  if (const std::int64_t count = whole_arg(args, "In msg nelems"); count != 0) return count;
  const Value shape = first_item_of(text_arg(args, "Input Dims"));
  double count = shape.kind == Value::Kind::kArray ? 1 : 0;
  for_each_item(shape, [&count](const Value& size) { count *= real_of(size).value_or(0); });
  return count > 0 && count < 1e18 ? static_cast<std::int64_t>(count) : 0;
}

// Shapes that came as text have not been scanned yet, and can be anything.
bool has_shallow_shapes(std::string_view args) {
  const auto is_shallow = [args](std::string_view key) {
    const std::string_view json = text_arg(args, key);
    return std::ranges::count_if(json, [](char c) { return c == '[' || c == '{'; }) < kDeepestJson;
  };
  return is_shallow("Input Dims") && is_shallow("Input type");
}

}  // namespace

void CollectiveFinder::Facts::complete_from(std::string_view args) {
  if (group.empty()) group = cut_utf8(text_arg(args, "Process Group Name"), kLongestGroupName);
  if (sequence == 0) sequence = whole_arg(args, "Seq");
  if (!dtype.empty() || !has_shallow_shapes(args)) return;
  const std::string_view scalar_type = text_arg(args, "dtype");
  const std::string_view c_type = first_item_of(text_arg(args, "Input type")).raw;
  for (const ElementKind& kind : kElementKinds) {
    if (scalar_type.empty() ? kind.c_type != c_type : kind.scalar_type != scalar_type) continue;
    dtype = kind.name;
    bytes = elements_in(args) * kind.bytes;
  }
}

void CollectiveFinder::add(const Record& record) {
  const Head& head = record.head;
  if (head.category == Category::kAnnotation) {
    if (record.name.starts_with("nccl:") || record.name.starts_with("gloo:")) add_range(record);
  } else if (head.category == Category::kOp && record.name == "record_param_comms") {
    Thread& thread = threads_[head.track];
    thread.described = {};
    thread.described.complete_from(record.args);
    thread.described_until_ns = head.end_ns;
  } else if (head.category == Category::kCudaCall) {
    if (!calls_.empty() && record.name.find("Launch") != std::string_view::npos) add_launch(head);
  } else if (head.category == Category::kKernel && record.name.starts_with("nccl")) {
    add_kernel(record);
  }
}

CollectiveFinder::Call& CollectiveFinder::begin_call(const Record& record,
                                                     std::string_view backend) {
  if (calls_.size() == kMostCallsInFlight) emit_oldest();
  return calls_.emplace_back(
      Call{record.head, collective_kind(record.name), backend, {}, true, {}});
}

void CollectiveFinder::add_range(const Record& range) {
  Call& call = begin_call(range, range.name.starts_with("nccl") ? "nccl" : "gloo");
  Thread& thread = threads_[range.head.track];
  if (range.head.end_ns <= thread.described_until_ns) call.facts = thread.described;
  call.facts.complete_from(range.args);
  call.is_complete = call.backend == "gloo";
  thread.call = emitted_ + calls_.size() - 1;
  thread.in_call_until_ns = call.is_complete ? -1 : range.head.end_ns;
}

void CollectiveFinder::add_launch(const Head& launch) {
  const auto found = threads_.find(launch.track);
  if (found == threads_.end()) return;
  const Thread& thread = found->second;
  if (launch.start_ns > thread.in_call_until_ns || thread.call < emitted_) return;
  std::vector<Launch>& launches = calls_[thread.call - emitted_].launches;
  if (launches.size() == kMostLaunchesInACall) {  // copies come first, and NCCL's kernel last
    launched_for_.erase(launches.front());
    launches.erase(launches.begin());
  }
  launched_for_[launches.emplace_back(launch.process, launch.number)] = thread.call;
}

void CollectiveFinder::add_kernel(const Record& kernel) {
  const auto launched = launched_for_.find({kernel.head.process, kernel.head.number});
  const bool has_range = launched != launched_for_.end();
  Call& call = has_range ? calls_[launched->second - emitted_] : begin_call(kernel, "nccl");
  if (!has_range) call.head.tid = processes_[kernel.head.process].pid;
  call.head.end_ns = std::max(call.head.end_ns, kernel.head.end_ns);
  call.facts.complete_from(kernel.args);
  call.is_complete = true;
}

void CollectiveFinder::emit_oldest() {
  Call& call = calls_.front();
  Facts& facts = call.facts;
  const auto& groups = processes_[call.head.process].groups;
  if (facts.group.empty()) facts.group = groups.size() == 1 ? groups.begin()->first : call.backend;
  const bool counts_apart = call.kind == "send" || call.kind == "recv";
  if (counts_.size() > kMostTracks) counts_.clear();
  const std::uint64_t count =
      ++counts_[{call.head.process, facts.group + std::string(counts_apart ? call.kind : "")}];

  ArgsBuilder args;
  args.add("group", std::string_view(facts.group)).add("backend", call.backend);
  args.add("dtype", std::string_view(facts.dtype)).add("bytes", facts.bytes);
  if (!call.is_complete) args.add("completion", std::string_view("unknown"));
  Record collective{call.head, call.kind, args.bytes()};
  collective.head.category = Category::kCollective;
  collective.head.flags |= kOverlapping;
  collective.head.number = facts.sequence != 0 ? facts.sequence : count;
  emit_(collective);
  for (const Launch& launch : call.launches) launched_for_.erase(launch);
  calls_.pop_front();
  ++emitted_;
}

void CollectiveFinder::finish() {
  while (!calls_.empty()) emit_oldest();
}

}  // namespace contprof::chrome_trace
