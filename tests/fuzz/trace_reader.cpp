// The input is a trace. Whatever is made of it must keep the promises of the event stream.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/importer.h"
#include "recorder/args.h"

namespace contprof::fuzz {
namespace {

void promise(bool is_kept, std::string_view what) {
  if (is_kept) return;
  write_all(STDERR_FILENO, std::string(what) + "\n");
  std::abort();
}

void promise_utf8(std::string_view text) { promise(valid_utf8(text) == text, "text is not UTF-8"); }

class PromiseChecker final : public EventSink {
 public:
  explicit PromiseChecker(bool is_cut) : is_cut_(is_cut) {}

  void begin(const RecordingInfo& info) override {
    time_ = {info.begin_ns, info.end_ns};
    promise(0 <= info.begin_ns && info.begin_ns <= info.end_ns, "the recording's time is wrong");
    promise_utf8(info.host + info.program + info.trigger.reason);
    for (const auto& [tid, name] : info.threads) promise_utf8(name);
  }

  void section(Section /*section*/) override { last_end_ns_ = 0; }

  void event(const Event& event) override {
    promise(time_.begin_ns <= event.start_ns && event.start_ns <= event.end_ns &&
                event.end_ns <= time_.end_ns,
            "an event is outside the recording");
    promise(is_cut_ || last_end_ns_ <= event.end_ns, "events are not in the order they ended");
    last_end_ns_ = event.end_ns;
    promise_utf8(event.name);
    for_each_arg(event.args, [](std::string_view key, const ArgValue& value) {
      promise_utf8(key);
      if (const auto* text = std::get_if<std::string_view>(&value)) promise_utf8(*text);
    });
    const bool is_range = traits(event.category).timed || event.category == Category::kCudaCall ||
                          event.category >= Category::kPythonCall;
    if (is_range && (event.flags & kOverlapping) == 0) {
      ranges_[event.tid].emplace_back(event.start_ns, -event.end_ns);
    }
    digest = digest * 31 + std::hash<std::string_view>{}(event.name) + event.start_ns +
             event.end_ns + event.number + event.tid + event.stack.size() + event.args.size();
  }

  void end(const RecordingInfo& /*info*/) override {
    for (auto& [tid, ranges] : ranges_) {
      std::ranges::sort(ranges);
      std::vector<std::int64_t> ends;
      for (const auto& [start_ns, minus_end_ns] : ranges) {
        while (!ends.empty() && ends.back() <= start_ns) ends.pop_back();
        promise(ends.empty() || -minus_end_ns <= ends.back(), "ranges overlap without the flag");
        ends.push_back(-minus_end_ns);
      }
    }
  }

  std::uint64_t digest = 0;

 private:
  bool is_cut_;
  Period time_;
  std::int64_t last_end_ns_ = 0;
  std::map<std::uint32_t, std::vector<std::pair<std::int64_t, std::int64_t>>> ranges_;
};

std::uint64_t import_and_check(std::string_view input, const chrome_trace::Limits& limits,
                               std::size_t piece_bytes) {
  const auto processes =
      chrome_trace::Importer(limits).import_text([&](char* space, std::size_t size) {
        const std::size_t copied = input.copy(space, std::min(size, piece_bytes));
        input.remove_prefix(copied);
        return copied;
      });
  std::uint64_t digest = 0;
  for (const auto& process : processes) {
    const Period all = process->info.time();
    const std::int64_t third = (all.end_ns - all.begin_ns) / 3;
    PromiseChecker whole(/*is_cut=*/false);
    PromiseChecker middle(/*is_cut=*/true);
    chrome_trace::open_imported(process, all)->read(whole);
    chrome_trace::open_imported(process, {all.begin_ns + third, all.end_ns - third})->read(middle);
    digest = digest * 31 + whole.digest;
  }
  return digest;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  try {
    const std::uint64_t in_memory = import_and_check(input, {2048, {1 << 16, 256}, 4096}, size + 1);
    const std::uint64_t spilled = import_and_check(input, {2048, {512, 2}, 4096}, 61);
    promise(in_memory == spilled, "the result depends on how the input was read and sorted");
  } catch (const chrome_trace::BadTrace& error) {
    promise(std::string_view(error.what()).find("; ") != std::string_view::npos,
            "a refusal gives no mend");
  }
  return 0;
}

}  // namespace contprof::fuzz
