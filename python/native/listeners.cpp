// These hand the paths of dumps and incidents, and the recorder's lines for `logging`, to Python
// threads, so that no native thread needs the GIL.
#include <pybind11/stl.h>

#include <deque>
#include <mutex>

#include "base/background.h"
#include "base/log.h"
#include "base/log_queue.h"
#include "python/native/cpython.h"
#include "python/native/parts.h"
#include "triggers/storage/archive.h"

namespace contprof {
namespace {

// These are the feeds' places. _callbacks.py has the same numbers.
enum FeedKind : std::uint8_t { kOfDumps, kOfIncidents, kOfReports };

struct Feed {
  Bell bell;
  std::mutex mutex;
  std::deque<std::string> paths;
};

// Never freed: a forked child cannot trust the old one's lock, and a thread may be waiting in it.
std::array<std::atomic<Feed*>, 3> feeds{};

template <FeedKind kind>
void add_to_feed(const std::string& path) {
  constexpr std::size_t kMostUnfed = 64;
  Feed& feed = *feeds[kind].load();
  const std::lock_guard lock(feed.mutex);
  if (feed.paths.size() == kMostUnfed) {
    return say_once(std::string(kind == kOfDumps ? "on_dump" : "on_incident") +
                    " is being skipped for some dumps: it is slower than they come");
  }
  feed.paths.push_back(path);
  feed.bell.ring();
}

// An empty `listener` turns the feed off.
void set_feed(std::size_t kind, const std::string& listener) {
  const bool is_on = !listener.empty();
  if (kind == kOfIncidents)
    return incident_listener.store(is_on ? add_to_feed<kOfIncidents> : nullptr);
  if (kind == kOfReports) return report_listener.store(is_on ? add_to_feed<kOfReports> : nullptr);
  dump_listener_id.store(std::hash<std::string>{}(listener) | 1);
  dump_listener.store(is_on ? add_to_feed<kOfDumps> : nullptr);
}

std::optional<pybind11::bytes> take_from_feed(std::size_t kind) {
  Feed& feed = *feeds.at(kind).load();
  const std::lock_guard lock(feed.mutex);
  if (feed.paths.empty()) return std::nullopt;
  const std::string path = std::move(feed.paths.front());
  feed.paths.pop_front();
  return pybind11::bytes(path);
}

// The program's threads are never held up, and one that has the GIL would wait in vain.
bool is_outside_python() { return PyGILState_GetThisThreadState() == nullptr; }

// The line stays in the queue, where it can still go to stderr if the GIL never comes back.
bool wait_for_log_line(int ms) {
  bool arrived = false;
  without_gil([&] { arrived = log_queue().wait_for_line(std::chrono::milliseconds(ms)); });
  return arrived;
}

}  // namespace

void define_listeners(pybind11::module_& module) {
  module.def("open_feed", [](std::size_t kind) { feeds.at(kind).store(new Feed); });
  module.def("set_feed", set_feed);
  module.def("take_from_feed", take_from_feed);
  module.def("wait_for_feed", [](std::size_t kind) {
    without_gil([feed = feeds.at(kind).load()] { feed->bell.wait_until(kNever); });
  });
  module.def("wake_feed", [](std::size_t kind) { feeds.at(kind).load()->bell.ring(); });

  module.def("open_log", [] { log_queue().open(is_outside_python); });
  module.def("close_log", [] { log_queue().close(); });
  module.def("wait_for_log_line", wait_for_log_line);
  module.def("take_log_line", [] { return log_queue().take(); });
  module.def("log_line_done", [] { log_queue().done(); });
  module.def("spill_log", [] { log_queue().spill(); });
}

}  // namespace contprof
