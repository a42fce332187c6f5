// Hands the paths of finished dumps to a Python thread, so that no native one needs the GIL.
#include <pybind11/stl.h>

#include <deque>
#include <mutex>

#include "base/background.h"
#include "base/log.h"
#include "python/native/parts.h"
#include "python/native/without_gil.h"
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

}  // namespace

void define_dump_feed(pybind11::module_& module) {
  module.def("open_dump_feed", [] { dump_feed.store(new DumpFeed); });
  module.def("set_dump_feed", [](const std::string& listener) {
    dump_listener_id.store(std::hash<std::string>{}(listener) | 1);
    dump_listener.store(listener.empty() ? nullptr : feed_dump);
  });
  module.def("take_dump", take_dump);
  module.def("wait_for_dump",
             [] { without_gil([] { dump_feed.load()->bell.wait_until(kNever); }); });
  module.def("wake_dump_feed", [] { dump_feed.load()->bell.ring(); });
}

}  // namespace contprof
