// These serve the plugins for inference servers.
#include <pybind11/stl.h>
#include <unistd.h>

#include "base/process.h"
#include "dump/foreign_ring.h"
#include "python/native/cpython.h"
#include "python/native/parts.h"
#include "recorder/ring/ring_search.h"
#include "recorder/ring/snapshot.h"
#include "runtime/runtime.h"
#include "triggers/storage/incident_reports.h"

namespace contprof {
namespace {

void with_control_block(const auto& use) {
  if (Ring* ring = current_ring()) use(ring->view().control_block());
}

bool has_stuck_work(const RingView& view) {
  constexpr Ticks kSuspiciousSilence = 2 * kTicksPerSecond;
  const Ticks time = to_ring_time(view.header(), sync_clocks().wall_ns);
  return std::ranges::any_of(read_open_ranges(view, time, time), [time](const Activity& range) {
    return range.category == Category::kSpan &&
           time - std::max(range.start, range.advanced) > kSuspiciousSilence;
  });
}

// A peer that has died is dumped with the others, so they must still be there.
void finish_dumps_of_deaths(Session& session) {
  constexpr std::chrono::seconds kLongestWait(5);
  session.control_thread().check_peers();
  session.dumper().barrier().wait_for(kLongestWait);
}

// They are about to be killed. Unless there is trouble, that is no crash.
void release_rings_of(const std::vector<pid_t>& pids) {
  if (const std::shared_ptr<Session> session = Runtime::instance().session()) {
    finish_dumps_of_deaths(*session);
    if (has_stuck_work(session->ring().view())) return;
  }
  RingFiles rings;
  for (const pid_t pid : pids) std::ranges::move(rings_held_by(pid), std::back_inserter(rings));
  if (std::ranges::any_of(rings, [](const auto& ring) { return has_stuck_work(ring->view()); }))
    return;
  for (const auto& ring : rings) ring->remove();
}

// The pid and the role of each other process of this job, on this machine.
std::map<pid_t, std::string> roles_in_job() {
  std::map<pid_t, std::string> roles;
  const std::string job = Runtime::instance().options().job;
  for (const auto& ring : find_rings(usual_ring_folders()).rings) {
    const ControlBlock& theirs = ring->control_block();
    if (theirs.job.str() == job && ring->is_alive() && ring->visible_pid() != getpid())
      roles[ring->visible_pid()] = theirs.role.try_load().value_or(Role{}).name.str();
  }
  return roles;
}

}  // namespace

void define_serving(pybind11::module_& module) {
  module.def("take_role", [](const std::string& engine, const std::string& name) {
    with_control_block([&](ControlBlock& mine) {
      if (mine.role.try_load().value_or(Role{}).name.size != 0) return;
      mine.role.try_store({FixedText<16>::of(engine), FixedText<32>::of(name)});
    });
  });
  module.def("roles_in_job", roles_in_job);
  module.def("count_engine_step", [] {
    with_control_block([](ControlBlock& mine) { mine.engine_steps.fetch_add(1, kRelaxed); });
  });
  module.def("set_engine_paused", [](bool is_paused) {
    with_control_block([is_paused](ControlBlock& mine) {
      mine.engine_paused.store(is_paused ? 1 : 0);
      mine.ring_doorbell();
    });
  });
  module.def("release_rings_of", [](const std::vector<pid_t>& pids) {
    without_gil([&pids] { release_rings_of(pids); });
  });
  module.def("set_report_interest", [](bool has_metrics, bool serves_requests) {
    report_interest.store((has_metrics ? kHasMetrics : 0) |
                          (serves_requests ? kServesRequests : 0));
    with_control_block([](ControlBlock& mine) { mine.ring_doorbell(); });
  });
}

}  // namespace contprof
