#include <algorithm>

#include "base/text.h"
#include "fr_dump/model/spill/text_store.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/output/profile/profile.h"

namespace contprof::profile {
namespace {

// The format has no escapes. flamegraph.pl would take a number at a name's end for a second value.
std::string folded_name(std::string_view text) {
  std::string name = printable(text);
  std::replace(name.begin(), name.end(), ';', ':');
  const std::size_t last_word = name.find_last_not_of("0123456789.");
  if (last_word != std::string::npos && name[last_word] == ' ') name[last_word] = '_';
  if (name.starts_with(' ') || name.starts_with('#')) name.insert(0, "_");
  return name.empty() ? "(no name)" : name;
}

std::string folded_label(const Frame& frame) {
  if (frame.file.empty()) return std::string(frame.function);
  if (frame.line != 0) return frame_label(frame);
  return std::string(frame.function) + " (" + std::string(base_name(frame.file)) + ")";
}

std::string folded_process(const RecordingInfo& info) {
  return (info.rank ? "rank " + std::to_string(info.rank->rank) + ": " : "") + info.program + " [" +
         std::to_string(info.pid) + "]";
}

}  // namespace

void write_folded(std::span<Recording> processes, const ExportOptions& options, Output& output) {
  constexpr std::size_t kFlushAt = std::size_t{256} << 10;
  std::string lines;
  bool is_empty = true;
  TextCache<std::string> names;
  const auto put = [&](std::string_view text) {
    lines += names.get(text, [text] { return folded_name(text); });
  };
  const auto missing = for_each_profile_entry(processes, [&](const ProfileEntry& entry) {
    const std::int64_t value = entry.values.of(options.weight);
    if (value == 0) return;
    is_empty = false;
    if (processes.size() > 1) {
      put(folded_process(entry.info));
      lines += ';';
    }
    put(entry.thread);
    for (const Frame& frame : entry.stack) {
      lines += ';';
      put(folded_label(frame));
    }
    lines.append(" ").append(std::to_string(value)).append("\n");
    if (lines.size() >= kFlushAt) output.write(std::exchange(lines, {}));
  });
  output.write(lines);
  if (is_empty) options.warn(no_time_in_profile(options.weight));
  // The file has no place for them.
  for (const std::string& sentence : missing) options.warn(sentence);
}

}  // namespace contprof::profile
