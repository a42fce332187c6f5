#include "fr_dump/analysis/explain/slow_span/traced_calls.h"

#include <algorithm>
#include <charconv>

namespace contprof::causes {
namespace {

constexpr std::size_t kDeepestCall = 256;

// torch.profiler leaves out the folder that a file was imported from.
std::string_view with_folder(Stacks& stacks, std::string_view file) {
  constexpr std::array kStandard{
      "threading.py",  "queue.py",      "socket.py", "selectors.py", "ssl.py",
      "subprocess.py", "contextlib.py", "asyncio/",  "concurrent/",  "multiprocessing/",
      "logging/",      "json/",         "re/"};
  constexpr std::array kPackages{"torch/", "torchvision/", "numpy/", "transformers/"};
  const auto is_of = [file](std::string_view start) { return file.starts_with(start); };
  if (std::ranges::any_of(kStandard, is_of))
    return stacks.keep("/lib/python3/" + std::string(file));
  if (std::ranges::any_of(kPackages, is_of))
    return stacks.keep("/site-packages/" + std::string(file));
  return file;
}

// From "model.py(12): forward". Built-in functions and modules have other names.
std::optional<Frame> frame_named(Stacks& stacks, std::string_view name) {
  const std::size_t close = name.rfind("): ");
  const std::size_t open = name.rfind('(', close);
  if (close == std::string_view::npos || open == std::string_view::npos) return std::nullopt;
  Frame frame{name.substr(close + 3), with_folder(stacks, name.substr(0, open))};
  std::from_chars(name.data() + open + 1, name.data() + close, frame.line);
  return frame;
}

bool is_waiting_call(std::string_view name) {
  constexpr std::array kWaits{" sleep>",  " acquire of", " recv", " select",
                              " poll of", " read",       " wait", " connect of"};
  return name.starts_with("<built-in") && std::ranges::any_of(kWaits, [name](const char* word) {
           return name.find(word) != name.npos;
         });
}

}  // namespace

void add_samples_from_calls(Stacks& stacks, std::uint32_t tid, Thread& thread) {
  std::ranges::stable_sort(thread.python_calls, {}, [](const Named& call) {
    return std::pair(call.time.begin_ns, -call.time.end_ns);
  });
  struct Level {
    std::int64_t end_ns;
    std::size_t depth;
    Sample state;
  };
  std::vector<Level> levels;
  std::vector<Frame> frames;
  std::int64_t done_ns = 0;
  const auto advance = [&](std::int64_t until_ns) {
    for (; !levels.empty(); levels.pop_back()) {
      Sample sample = levels.back().state;
      sample.time = {done_ns, std::min(until_ns, levels.back().end_ns)};
      if (sample.time.end_ns > done_ns) thread.samples.items.push_back(sample);
      done_ns = std::max(done_ns, sample.time.end_ns);
      if (levels.back().end_ns > until_ns) break;
    }
    frames.resize(levels.empty() ? 0 : levels.back().depth);
    done_ns = until_ns;
  };
  for (const Named& call : thread.python_calls) {
    advance(call.time.begin_ns);
    if (levels.size() == kDeepestCall) continue;
    if (const std::optional<Frame> frame = frame_named(stacks, call.label->name))
      frames.push_back(*frame);
    const Flags flags = is_waiting_call(call.label->name) ? 0 : kOnCpu;
    levels.push_back({call.time.end_ns, frames.size(), {{}, stacks.keep(frames), {}, tid, flags}});
  }
  advance(INT64_MAX);
  thread.python_calls = {};
}

}  // namespace contprof::causes
