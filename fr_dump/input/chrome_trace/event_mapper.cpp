#include "fr_dump/input/chrome_trace/event_mapper.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/json_scanner.h"
#include "fr_dump/model/conventions.h"

namespace contprof::chrome_trace {
namespace {

using Use = TrackTable::Use;

constexpr int kMicrosecondDecimals = 3;

// Torch 1 had the names from "operator" on, with capitals.
constexpr std::array<std::pair<std::string_view, Category>, 15> kKnownCats{{
    {"cpu_op", Category::kOp},
    {"python_function", Category::kPythonCall},
    {"cuda_runtime", Category::kCudaCall},
    {"kernel", Category::kKernel},
    {"user_annotation", Category::kAnnotation},
    {"cuda_driver", Category::kCudaCall},
    {"gpu_memcpy", Category::kMemcpy},
    {"gpu_memset", Category::kMemset},
    {"cuda_sync", Category::kGpuSync},
    {"gpu_pending", Category::kGpuPending},
    {"nvtx", Category::kNvtx},
    {"operator", Category::kOp},
    {"runtime", Category::kCudaCall},
    {"memcpy", Category::kMemcpy},
    {"memset", Category::kMemset},
}};

Category category_of_cat(std::string_view cat) {
  for (const auto& [name, category] : kKnownCats) {
    if (name.size() == cat.size() && strncasecmp(name.data(), cat.data(), cat.size()) == 0) {
      return category;
    }
  }
  return Category::kImported;
}

// Torch 1 did not tell its own record_function ranges from ops.
bool names_an_annotation(std::string_view name) {
  constexpr std::array<std::string_view, 4> kPrefixes{"enumerate(DataLoader)#", "Optimizer.",
                                                      "nccl:", "gloo:"};
  return std::ranges::any_of(kPrefixes, [name](auto prefix) { return name.starts_with(prefix); });
}

std::optional<std::int64_t> nanoseconds_of(const Value& microseconds) {
  const std::optional<std::int64_t> ns = scaled(microseconds.raw, kMicrosecondDecimals);
  return ns && *ns <= kLatestNs && *ns >= -kLatestNs ? ns : std::nullopt;
}

// 7 for "stream 7".
std::optional<std::int64_t> last_number_in(const Value& id) {
  return scaled(id.raw.substr(id.raw.rfind(' ') + 1), 0);
}

// The profiler writes 0 for ids that it does not know, as of a Python thread that ran before it
// started. That is also the pid under which it lists the first GPU.
bool lacks_its_pid(const RawEvent::Fields& fields, Category category) {
  if (category != Category::kPythonCall && category != Category::kCudaCall) return false;
  return integer_of(fields.pid) == 0 &&
         (category == Category::kPythonCall || integer_of(fields.tid) == 0);
}

std::uint64_t hash_of(std::initializer_list<std::string_view> parts) {
  std::uint64_t hash = 0;
  for (const std::string_view part : parts) {
    hash = (hash ^ std::hash<std::string_view>{}(part)) * 0x9e3779b97f4a7c15 + 1;
  }
  return hash;
}

}  // namespace

bool EventMapper::add(const RawEvent& event) {
  const RawEvent::Fields& fields = event.fields;
  if (fields.ph.raw.size() != 1) return event.is_empty;  // some writers end the list with {}
  const char phase = fields.ph.raw.front();
  cat_ = cut_utf8(text_of(fields.cat, cat_space_), kLongestLabel);
  record_ = {};
  record_.name = text_of(fields.name, name_space_);
  args_.clear();
  const auto is_one_of = [phase](std::string_view phases) {
    return phases.find(phase) != std::string_view::npos;
  };
  const std::optional<std::int64_t> ns = nanoseconds_of(fields.ts);
  record_.head.start_ns = record_.head.end_ns = ns.value_or(0);
  if (phase == 'M') {
    add_metadata(event);
  } else if (is_one_of("stf")) {
    const bool is_launch = cat_ == "ac2g" || cat_ == "async_cpu_to_gpu" || cat_ == "async_gpu";
    if (phase == 's' && !is_launch) ++tally_.arrows;
  } else if (!is_one_of("XBEbeSFiInRC")) {
    ++tally_.lost["unknown_phase"];
  } else if (!ns) {
    ++tally_.lost["bad_time"];
  } else if (is_one_of("XBEbeSF")) {
    add_range(event, phase);
  } else {
    phase == 'C' ? add_counters(event) : add_instant(event);
  }
  return true;
}

void EventMapper::add_metadata(const RawEvent& event) {
  const RawEvent::Fields& fields = event.fields;
  if (record_.name == "process_name") tracks_.name_process(fields.pid, label_of(event.arg("name")));
  if (record_.name == "thread_name") {
    tracks_.name_thread(fields.pid, fields.tid, label_of(event.arg("name")));
  }
}

Category EventMapper::classify(const RawEvent& event) {
  Category category = category_of_cat(cat_);
  // torch.autograd.profiler wrote no categories.
  if (cat_.empty() &&
      (event.fields.pid.raw == "CPU functions" || record_.name.starts_with("aten::"))) {
    category = event.fields.pid.raw == "CUDA functions" ? category : Category::kOp;
  }
  if (!from_torch(category)) return category;
  tally_.has_ops = true;
  if (record_.name.starts_with(kStepPrefix)) {
    const std::int64_t step = plain_integer(record_.name.substr(kStepPrefix.size())).value_or(-1);
    if (step < 0) return Category::kAnnotation;
    record_.name = "step";
    record_.head.number = step;
    record_.head.flags |= kOverlapping;  // as the recorder's are
    return Category::kStep;
  }
  return names_an_annotation(record_.name) ? Category::kAnnotation : category;
}

void EventMapper::describe_gpu(const RawEvent& event) {
  Head& head = record_.head;
  tally_.has_gpu = true;
  const std::optional<std::int64_t> correlation = integer_of(event.arg("correlation"));
  head.number = correlation ? static_cast<std::uint64_t>(*correlation) : ++made_up_correlation_;
  if (head.category == Category::kCudaCall) return;
  std::optional<std::int64_t> device = integer_of(event.arg("device"));
  if (!device) device = integer_of(event.arg("inDevice"));
  if (!device) device = last_number_in(event.fields.pid);
  args_.add("device", std::clamp<std::int64_t>(device.value_or(0), 0, UINT16_MAX));
  const std::optional<std::int64_t> stream = integer_of(event.arg("stream"));
  head.tid =
      static_cast<std::uint32_t>(stream ? *stream : last_number_in(event.fields.tid).value_or(0));
}

void EventMapper::add_range(const RawEvent& event, char phase) {
  const RawEvent::Fields& fields = event.fields;
  Head& head = record_.head;
  if (phase == 'X') {
    const std::int64_t length = nanoseconds_of(fields.dur).value_or(-1);
    if (length < 0) ++tally_.lost["bad_duration"];
    head.end_ns += std::max<std::int64_t>(length, 0);
    if (cat_ == "thread_state") head.role = Role::kInnermost;
  } else {
    const bool is_async = phase != 'B' && phase != 'E';
    head.role = phase == 'B' || phase == 'b' || phase == 'S' ? Role::kBegin : Role::kEnd;
    head.pair = hash_of({label_of(fields.pid), is_async ? cat_ : std::string_view("\n"),
                         label_of(is_async ? fields.id : fields.tid)});
    if (is_async) head.flags |= kOverlapping;
  }
  head.category = classify(event);
  if (head.role == Role::kEnd) {
    if (fields.name.raw.starts_with(kStepPrefix)) record_.name = {};  // its `B` may be "step" now
    args_.add_all(event, head.category);
    return emit();
  }

  if (head.category == Category::kImported) args_.add("cat", cat_);
  if (head.category == Category::kCudaCall || is_on_device(head.category)) describe_gpu(event);
  args_.add_all(event, head.category);
  if (event.arg("finished").raw == "false" || event.arg("unfinished").raw == "true") {
    head.flags |= kUnfinished;
  }
  Use use = is_on_device(head.category) ? Use::kNoThread : Use::kProcess;
  if (head.category == Category::kImported) {
    use = cat_ == "gpu_user_annotation" ? Use::kGpuRange : Use::kOther;
  }
  set_track(event, lacks_its_pid(fields, head.category) ? Use::kOther : use);
  if (const auto tid = cat_ == "python_sample" ? integer_of(event.arg("thread")) : std::nullopt) {
    tracks_.set_sampled_thread(head.track, static_cast<std::uint32_t>(*tid));
  }
  emit();
}

void EventMapper::add_instant(const RawEvent& event) {
  if (record_.name == "[memory]" && integer_of(event.arg("Bytes"))) return add_memory(event);
  record_.head.category = Category::kMark;
  if (!cat_.empty() && cat_ != "mark" && !event.arg("cat")) args_.add("cat", cat_);
  args_.add_all(event, Category::kMark);
  set_track(event, Use::kOther);
  emit();
}

// The name is the start of the counters' names.
void EventMapper::add_memory(const RawEvent& event) {
  const std::int64_t type = integer_of(event.arg("Device Type")).value_or(0);
  const std::int64_t device = integer_of(event.arg("Device Id")).value_or(0);
  name_space_ = type == 0 || device < 0 ? "CPU" : "GPU " + std::to_string(device);
  record_.name = name_space_;
  record_.head.category = Category::kCounter;
  record_.head.role = Role::kMemory;
  record_.head.number = integer_of(event.arg("Bytes")).value_or(0);
  for (const std::string_view key : {"Total Allocated", "Total Reserved"}) {
    if (const std::optional<std::int64_t> bytes = integer_of(event.arg(key)))
      args_.add(key, *bytes);
  }
  set_track(event, Use::kOther);
  emit();
}

void EventMapper::add_counters(const RawEvent& event) {
  record_.head.category = Category::kCounter;
  set_track(event, Use::kOther);
  const std::string name(cut_utf8(record_.name, kLongestLabel));
  if (event.args.empty()) ++tally_.lost["bad_value"];
  for (const auto& [key, value] : event.args) {
    const std::optional<double> real = real_of(value);
    if (!real || !std::isfinite(*real)) {
      ++tally_.lost["bad_value"];
      continue;
    }
    const std::optional<std::int64_t> whole = plain_integer(value.raw);
    args_.clear();
    args_.add("value", whole ? ArgValue(*whole) : ArgValue(*real));
    const bool is_alone = event.args.size() == 1 || key.raw == "value";
    record_.name = name_space_ = is_alone ? name : name + " " + label_of(key);
    emit();
  }
}

void EventMapper::set_track(const RawEvent& event, Use use) {
  record_.head.track = tracks_.track_of(event.fields.pid, event.fields.tid, use);
}

void EventMapper::emit() {
  if (record_.name.size() > kLongestText || args_.cut()) ++tally_.lost["text_cut"];
  record_.name = cut_utf8(record_.name, kLongestText);
  record_.args = args_.bytes();
  record_.head.order = tally_.records++;
  record_.head.end_ns = std::min(record_.head.end_ns, kLatestNs);
  tally_.first_ns = std::min(tally_.first_ns, record_.head.start_ns);
  tally_.last_ns = std::max(tally_.last_ns, record_.head.end_ns);
  emit_(record_);
}

}  // namespace contprof::chrome_trace
