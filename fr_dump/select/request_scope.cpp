// Decides what belongs to a request.
#include <algorithm>

#include "dump/frd/format.h"
#include "fr_dump/model/clipper.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/select/request.h"

namespace contprof::select {
namespace {

// How long after a request its GPU work is still looked for.
constexpr std::int64_t kLongestGpuQueueNs = std::int64_t{60} * 1'000'000'000;

// The asyncio task that began it, or 0.
std::uint64_t task_of(const Event& event) {
  return event.category == Category::kSpan || event.category == Category::kTask ? event.number : 0;
}

// One process's share in a request, on that process's clock.
class RequestScope {
 public:
  RequestScope(Request request, StoredSource& source);

  const Request& request() const { return request_; }
  bool is_empty() const { return !has_own_ && !request_.is_spread; }
  bool has_launches() const { return !launches_.empty(); }
  bool launched(const Event& work) const {
    return is_on_device(work.category) &&
           std::binary_search(launches_.begin(), launches_.end(),
                              static_cast<std::uint32_t>(work.number));
  }
  bool has(const Event& event) const;

 private:
  struct Thread {
    IntervalSet own;
    IntervalSet own_nesting;  // all that the thread does in these is for the request
    IntervalSet others_nesting;
    bool is_within_other = false;  // for all of the request's time
    bool runs_backward = false;
  };

  void note(const Event& event);
  bool is_own(const std::string& id) const { return request_.ids.contains(id); }

  Request request_;
  std::map<std::uint32_t, Thread> threads_;
  std::set<std::uint64_t> own_tasks_;
  std::set<std::uint64_t> others_tasks_;
  std::vector<std::uint32_t> launches_;
  bool has_own_ = false;
  bool has_calls_ = false;
};

RequestScope::RequestScope(Request request, StoredSource& source) : request_(std::move(request)) {
  scan(source, request_.time, [this](const Event& event) { note(event); });
  for (auto& [tid, thread] : threads_) {
    for (IntervalSet* times : {&thread.own, &thread.own_nesting, &thread.others_nesting})
      times->normalize();
  }
  for (const auto& [tid, name] : source.info().threads) {
    if (name.starts_with("pt_autograd")) threads_[tid].runs_backward = true;
  }
  if (!has_calls_) return;
  scan(source, request_.time, [this](const Event& event) {
    if (event.category != Category::kCudaCall || !has(event)) return;
    launches_.push_back(static_cast<std::uint32_t>(event.number));
  });
  std::sort(launches_.begin(), launches_.end());
}

void RequestScope::note(const Event& event) {
  has_calls_ = has_calls_ || event.category == Category::kCudaCall;
  const std::string id = RequestIds(event).main();
  if (id.empty()) return;
  const bool own = is_own(id);
  has_own_ = has_own_ || own;
  if (event.category == Category::kMark) return;
  Thread& thread = threads_[event.tid];
  const Period time = time_of(event);
  if (own) thread.own.add(time);
  if (task_of(event) != 0) {
    (own ? own_tasks_ : others_tasks_).insert(task_of(event));
  } else if ((event.flags & kOverlapping) == 0) {
    if (own) return thread.own_nesting.add(time);
    const bool is_around =
        time.begin_ns < request_.time.begin_ns && time.end_ns > request_.time.end_ns;
    is_around ? static_cast<void>(thread.is_within_other = true) : thread.others_nesting.add(time);
  }
}

bool RequestScope::has(const Event& event) const {
  const Period time = time_of(event);
  // Without calls, only its time can tie GPU work to the request.
  if (is_on_device(event.category)) return !has_calls_ && request_.periods.meets(time);
  const std::string id = RequestIds(event).main();
  if (!id.empty() && is_own(id)) return true;
  // Also between the request's parts, or that time would count as recorded.
  if (event.category == Category::kGap) return true;
  if (!request_.periods.meets(time)) return false;
  // These concern all threads.
  if (event.category == Category::kCounter || event.category == Category::kGc) return true;
  if (others_tasks_.contains(task_of(event)) && !own_tasks_.contains(task_of(event))) return false;

  const auto found = threads_.find(event.tid);
  if (found == threads_.end()) return request_.is_spread && id.empty();
  const Thread& thread = found->second;
  const bool is_state = !is_slice(event.category) || event.category == Category::kCollective;
  if (is_state ? thread.own_nesting.meets(time) : thread.own_nesting.covers(time)) {
    return id.empty() || (event.flags & kOverlapping) == 0;
  }
  if (!id.empty() || thread.others_nesting.covers(time)) return false;
  // On its own thread, a span around the request is its session or its batch, and no rival.
  if (thread.is_within_other && !thread.own.meets(request_.time)) return false;
  if (!is_state && thread.own.has_one_inside(time)) return false;  // it is around the request
  return request_.is_spread || thread.runs_backward;
}

class ScopeStage final : public ForwardingSink {
 public:
  ScopeStage(EventSink& next, const RequestScope& scope)
      : ForwardingSink(next), scope_(scope), clipper_(scope.request().time, next) {}

  void section(Section section) override {
    clipper_.flush();
    next().section(section);
  }
  void event(const Event& event) override {
    if (scope_.launched(event)) return next().event(event);
    if (scope_.has(event)) clipper_.event(event);
  }
  void end(const RecordingInfo& info) override {
    clipper_.flush();
    next().end(info);
  }

 private:
  const RequestScope& scope_;
  Clipper clipper_;
};

struct ScopedRecording {
  Recording process;
  std::shared_ptr<const RequestScope> scope;
};

std::vector<ScopedRecording> scopes_until(std::int64_t end_ns, const Request& request,
                                          const JobClock& clock, const CutTo& cut_to) {
  std::vector<ScopedRecording> scopes;
  // The margin lets what is around the request stick out, so that it can be told from what is in
  // it.
  for (Recording& process :
       cut_to({request.time.begin_ns - frd::kTimeUnitNs, end_ns + frd::kTimeUnitNs})) {
    Request own = request;
    own.time = clock.to_own(process.info(), request.time);
    own.periods = own.periods.shifted(own.time.begin_ns - request.time.begin_ns);
    auto scope = std::make_shared<const RequestScope>(std::move(own), *process.open());
    if (!scope->is_empty()) scopes.push_back({std::move(process), std::move(scope)});
  }
  return scopes;
}

std::int64_t end_of_work(const ScopedRecording& cut, std::span<Recording> whole) {
  const Period time = cut.scope->request().time;
  std::int64_t end_ns = time.end_ns;
  if (!cut.scope->has_launches()) return end_ns;
  const Period searched{time.begin_ns, time.end_ns + kLongestGpuQueueNs};
  for (Recording& process : whole) {
    if (process.path() != cut.process.path() && !process.coverage().is_cut) continue;
    if (process.info().pid != cut.process.info().pid) continue;
    if (process.info().host != cut.process.info().host) continue;
    scan(process, searched, [&](const Event& work) {
      if (!cut.scope->launched(work) || !searched.meets(time_of(work))) return;
      end_ns = std::max(end_ns, work.end_ns);
    });
  }
  return end_ns;
}

}  // namespace

std::vector<Recording> only_request(const Request& request, std::span<Recording> whole,
                                    const JobClock& clock, const CutTo& cut_to,
                                    const std::string& left_out) {
  std::vector<ScopedRecording> scopes = scopes_until(request.time.end_ns, request, clock, cut_to);
  std::int64_t end_ns = request.time.end_ns;
  for (const ScopedRecording& cut : scopes) {
    end_ns =
        std::max(end_ns, clock.to_job(cut.process.info(), {0, end_of_work(cut, whole)}).end_ns);
  }
  if (end_ns > request.time.end_ns) scopes = scopes_until(end_ns, request, clock, cut_to);

  std::vector<Recording> processes;
  for (const ScopedRecording& cut : scopes) {
    processes.push_back(cut.process.through(
        [scope = cut.scope](EventSink& next, StoredSource&) {
          return std::make_unique<ScopeStage>(next, *scope);
        },
        left_out));
  }
  return processes;
}

}  // namespace contprof::select
