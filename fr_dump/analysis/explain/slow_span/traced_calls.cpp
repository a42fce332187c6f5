#include <algorithm>
#include <charconv>

#include "fr_dump/analysis/explain/slow_span/window_data.h"
#include "fr_dump/model/slice_stream.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kDeepestCall = 256;

// torch.profiler leaves out the folder that a file was imported from.
std::string_view with_folder(StackClassifier& stacks, std::string_view file) {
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
std::optional<Frame> frame_named(StackClassifier& stacks, std::string_view name) {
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

void add_samples_from_calls(StackClassifier& stacks, std::uint32_t tid, Thread& thread) {
  struct PythonCall : Slice {
    const Label* label = nullptr;
    std::size_t depth = 0;  // in frames, which a built-in does not add to
    Sample state{};
  };
  if (thread.python_calls.empty()) return;
  SliceStream<PythonCall> calls;
  std::int64_t order = 0;
  for (const Named& call : thread.python_calls) calls.add({{call.time, ++order, tid}, call.label});
  std::vector<Frame> frames;
  const auto begin = [&](PythonCall& call) {
    call.nests = calls.open().size() < kDeepestCall;
    if (!call.nests) return;
    frames.resize(calls.innermost() != nullptr ? calls.innermost()->depth : 0);
    if (const auto frame = frame_named(stacks, call.label->name)) frames.push_back(*frame);
    const Flags flags = is_waiting_call(call.label->name) ? 0 : kOnCpu;
    call.depth = frames.size();
    call.state = {{}, stacks.keep(frames), {}, tid, flags};
  };
  calls.drain(begin, [&](Period time) {
    if (const PythonCall* call = calls.innermost())
      thread.samples.items.emplace_back(call->state).time = time;
  });
  thread.python_calls = {};
}

}  // namespace contprof::explain
