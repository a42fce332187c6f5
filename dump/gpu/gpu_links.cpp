#include "dump/gpu/gpu_links.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <tuple>

#include "recorder/args.h"
#include "recorder/cuda/call_kind.h"

namespace contprof {
namespace {

using Visit = std::function<void(Ordinal, const Event&)>;

void for_each_event(EventSource& source, const Visit& visit) {
  class Counter final : public EventSink {
   public:
    explicit Counter(const Visit& visit) : visit_(visit) {}
    void event(const Event& event) override { visit_(++ordinal_, event); }

   private:
    const Visit& visit_;
    Ordinal ordinal_ = 0;
  } counter(visit);
  source.read(counter);
}

template <typename T, typename Key>
std::vector<std::uint32_t> order_by(const std::vector<T>& items, Key key) {
  std::vector<std::uint32_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::uint32_t a, std::uint32_t b) { return key(items[a]) < key(items[b]); });
  return order;
}

template <typename T>
const T* with_ordinal(const std::vector<T>& items, Ordinal ordinal) {
  const auto found = std::partition_point(
      items.begin(), items.end(), [ordinal](const T& item) { return item.ordinal < ordinal; });
  return found != items.end() && found->ordinal == ordinal ? &*found : nullptr;
}

bool is_finished_work(Category category) {
  return category != Category::kGpuSync && category != Category::kGpuPending;
}

}  // namespace

std::uint32_t device_of(const Event& work) {
  // The recorder writes it first, as a small number, which spares parsing for most events.
  constexpr std::string_view kFirstKey =
      "\xa6"
      "device";
  if (work.args.size() > kFirstKey.size() && work.args.starts_with(kFirstKey)) {
    const auto small = static_cast<unsigned char>(work.args[kFirstKey.size()]);
    if (small < 0x80) return small;
  }
  std::uint32_t device = 0;
  for_each_arg(work.args, [&device](std::string_view key, const ArgValue& value) {
    const auto* number = std::get_if<std::int64_t>(&value);
    if (key == "device" && number != nullptr) device = static_cast<std::uint16_t>(*number);
  });
  return device;
}

GpuLinks::GpuLinks(EventSource& source) {
  collect(source);
  if (!calls_.empty()) find_owners(source);
  join();
  find_pending();
  assign_rows();
}

void GpuLinks::collect(EventSource& source) {
  std::vector<std::pair<std::int64_t, int>> captures;  // when one began (+1) or ended (-1)
  for_each_event(source, [&](Ordinal ordinal, const Event& event) {
    const auto correlation = static_cast<std::uint32_t>(event.number);
    if (is_on_device(event.category)) {
      works_.push_back({event.start_ns, event.end_ns, ordinal, correlation, event.tid,
                        static_cast<std::uint16_t>(device_of(event)), event.category});
    } else if (event.category == Category::kCudaCall) {
      const cuda::CallKind kind = cuda::call_kind(event.name);
      const bool succeeded = event.args.empty();
      if (kind == cuda::CallKind::kBeginCapture && succeeded)
        captures.emplace_back(event.start_ns, 1);
      if (kind == cuda::CallKind::kEndCapture) captures.emplace_back(event.start_ns, -1);
      Call& call =
          calls_.emplace_back(Call{event.start_ns, event.end_ns, ordinal, event.tid, correlation});
      call.expects_work = kind == cuda::CallKind::kLaunch && succeeded;
      call.nests = (event.flags & kOverlapping) == 0;
    }
  });

  // Backward passes launch from other threads, so a capture counts for all of them.
  std::sort(captures.begin(), captures.end());
  int depth = 0;
  for (auto& [time, change] : captures) change = depth = std::max(depth + change, 0);
  for (Call& call : calls_) {
    const auto next = std::upper_bound(captures.begin(), captures.end(),
                                       std::pair(call.start_ns, std::numeric_limits<int>::max()));
    if (next != captures.begin() && std::prev(next)->second > 0) call.expects_work = false;
  }
}

void GpuLinks::find_owners(EventSource& source) {
  const auto place = [](const Call& call) { return std::pair(call.tid, call.start_ns); };
  const std::vector<std::uint32_t> order = order_by(
      calls_, [](const Call& call) { return std::tuple(call.tid, call.start_ns, -call.end_ns); });
  for (std::size_t i = 1; i < order.size(); ++i) {
    const Call& before = calls_[order[i - 1]];
    Call& call = calls_[order[i]];
    if (before.tid == call.tid && call.start_ns < before.end_ns && before.end_ns < call.end_ns) {
      call.nests = false;
    }
  }

  std::vector<std::int64_t> owner_ns(calls_.size(), std::numeric_limits<std::int64_t>::max());
  StringMap<std::uint32_t> name_ids;
  for_each_event(source, [&](Ordinal ordinal, const Event& range) {
    if (!traits(range.category).timed || (range.flags & kOverlapping) != 0) return;
    auto at = std::partition_point(order.begin(), order.end(), [&](std::uint32_t index) {
      return place(calls_[index]) < std::pair(range.tid, range.start_ns);
    });
    if (at != order.begin()) {
      Call& before = calls_[*std::prev(at)];
      if (before.tid == range.tid && range.start_ns < before.end_ns &&
          before.end_ns < range.end_ns) {
        before.nests = false;
      }
    }
    for (; at != order.end() && place(calls_[*at]) < std::pair(range.tid, range.end_ns); ++at) {
      Call& call = calls_[*at];
      if (call.end_ns > range.end_ns && call.start_ns > range.start_ns) call.nests = false;
      if (call.end_ns > range.end_ns || range.end_ns - range.start_ns >= owner_ns[*at]) continue;
      owner_ns[*at] = range.end_ns - range.start_ns;
      call.owner = ordinal;
      call.owner_name = find_or_make(name_ids, range.name, [&] {
        owner_names_.emplace_back(range.name);
        return static_cast<std::uint32_t>(owner_names_.size() - 1);
      });
    }
  });
  for (const Call& call : calls_) {
    if (call.owner >= owners_.size()) owners_.resize(call.owner + std::size_t{1});
    if (call.owner != 0) owners_[call.owner] = true;
  }
}

// A runtime call and the driver call inside it can share an id. Work is joined to the outer.
void GpuLinks::join() {
  const std::vector<std::uint32_t> order =
      order_by(calls_, [](const Call& call) { return std::pair(call.correlation, call.start_ns); });
  for (Work& work : works_) {
    auto at = std::partition_point(order.begin(), order.end(), [&](std::uint32_t index) {
      return calls_[index].correlation < work.correlation;
    });
    if (at != order.end() && calls_[*at].correlation == work.correlation) work.call = *at + 1;
    for (; at != order.end() && calls_[*at].correlation == work.correlation; ++at) {
      calls_[*at].has_work = true;
    }
  }
}

void GpuLinks::find_pending() {
  // A stream runs its work in the order of launch, which is that of the ids.
  std::map<std::pair<std::uint16_t, std::uint32_t>, const Work*> last_finished;
  for (const Work& work : works_) {
    if (!is_finished_work(work.category)) continue;
    const Work*& last = last_finished[{work.device, work.stream}];
    if (last == nullptr || last->end_ns < work.end_ns) last = &work;
  }
  for (Work& work : works_) {
    if (work.category != Category::kGpuPending) continue;
    const Work* last = last_finished[{work.device, work.stream}];
    work.overtaken =
        last != nullptr && static_cast<std::int32_t>(last->correlation - work.correlation) > 0;
    if (work.call != 0 && !work.overtaken) calls_[work.call - 1].pending = true;
  }

  // If CUPTI held work back altogether, all that shows is a thread's last launches without any.
  std::map<std::uint32_t, std::int64_t> last_answered;
  for (const Call& call : calls_) {
    if (!call.has_work || !call.expects_work) continue;
    last_answered[call.tid] = std::max(last_answered[call.tid], call.start_ns);
  }
  for (Call& call : calls_) {
    call.pending |= call.expects_work && !call.has_work && call.start_ns > last_answered[call.tid];
  }
}

void GpuLinks::assign_rows() {
  const auto group_of = [](const Work& work) {
    const Category kind = is_finished_work(work.category) ? Category::kKernel : work.category;
    return std::tuple(work.device, work.stream, kind);
  };
  const std::vector<std::uint32_t> order =
      order_by(works_, [&](const Work& work) { return std::pair(group_of(work), work.start_ns); });
  std::vector<std::int64_t> row_ends;
  for (std::size_t i = 0; i < order.size(); ++i) {
    Work& work = works_[order[i]];
    if (i > 0 && group_of(works_[order[i - 1]]) != group_of(work)) row_ends.clear();
    // Only the newest rows are tried, or work that all overlaps would take quadratic time.
    const auto tried = row_ends.end() - std::min<std::ptrdiff_t>(std::ssize(row_ends), 1024);
    const auto free = std::find_if(tried, row_ends.end(),
                                   [&](std::int64_t end_ns) { return end_ns <= work.start_ns; });
    work.row = static_cast<std::uint32_t>(free - row_ends.begin());
    if (free == row_ends.end()) row_ends.emplace_back();
    row_ends[work.row] = work.end_ns;
  }
}

const GpuLinks::Call* GpuLinks::call(Ordinal ordinal) const {
  return with_ordinal(calls_, ordinal);
}

const GpuLinks::Work* GpuLinks::work(Ordinal ordinal) const {
  return with_ordinal(works_, ordinal);
}

std::size_t GpuLinks::pending_calls() const {
  return std::count_if(calls_.begin(), calls_.end(), [](const Call& call) { return call.pending; });
}

}  // namespace contprof
