// These hand the paths of finished dumps, and the recorder's lines for `logging`, to Python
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

struct DumpFeed {
  Bell bell;
  std::mutex mutex;
  std::deque<std::string> paths;
};

// Never freed: a forked child cannot trust the old one's lock, and a thread may be waiting in it.
std::atomic<DumpFeed*> dump_feed{nullptr};

void feed_dump(const std::string& path) {
  constexpr std::size_t kMostUnfed = 64;
  DumpFeed& feed = *dump_feed.load();
  const std::lock_guard lock(feed.mutex);
  if (feed.paths.size() == kMostUnfed) {
    return say_once("on_dump is being skipped for some dumps: it is slower than they come");
  }
  feed.paths.push_back(path);
  feed.bell.ring();
}

std::optional<pybind11::bytes> take_dump() {
  DumpFeed& feed = *dump_feed.load();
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
  module.def("open_dump_feed", [] { dump_feed.store(new DumpFeed); });
  module.def("set_dump_feed", [](const std::string& listener) {
    dump_listener_id.store(std::hash<std::string>{}(listener) | 1);
    dump_listener.store(listener.empty() ? nullptr : feed_dump);
  });
  module.def("take_dump", take_dump);
  module.def("wait_for_dump",
             [] { without_gil([] { dump_feed.load()->bell.wait_until(kNever); }); });
  module.def("wake_dump_feed", [] { dump_feed.load()->bell.ring(); });

  module.def("open_log", [] { log_queue().open(is_outside_python); });
  module.def("close_log", [] { log_queue().close(); });
  module.def("wait_for_log_line", wait_for_log_line);
  module.def("take_log_line", [] { return log_queue().take(); });
  module.def("log_line_done", [] { log_queue().done(); });
  module.def("spill_log", [] { log_queue().spill(); });
}

}  // namespace contprof
