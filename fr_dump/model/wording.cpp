#include "fr_dump/model/wording.h"

#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "dump/dump_folder.h"

namespace contprof {

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string ranks_text(std::vector<std::uint32_t> ranks) {
  constexpr std::size_t kMostParts = 6;
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::vector<std::string> parts;
  std::size_t at = 0;
  while (at < ranks.size() && parts.size() < kMostParts) {
    std::size_t last = at;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last < at + 2) last = at;
    parts.push_back(std::to_string(ranks[at]) + (last > at ? fmt::format("-{}", ranks[last]) : ""));
    at = last + 1;
  }
  if (at < ranks.size()) parts.push_back(fmt::format("{} more", ranks.size() - at));
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < parts.size(); ++i) {
    text += (i == 0 ? "" : i + 1 == parts.size() ? " and " : ", ") + parts[i];
  }
  return text;
}

std::string listed(std::span<const std::string> items, std::size_t most) {
  constexpr std::size_t kLongest = 80;
  std::string text;
  for (const std::string& item : items.first(std::min(most, items.size()))) {
    text.append(text.empty() ? "" : ", ").append(short_text(item, kLongest));
  }
  if (items.size() > most) text += fmt::format(" and {} more", items.size() - most);
  return items.empty() ? "none" : text;
}

std::string share_text(double share) {
  const double percent = 100 * share;
  if (percent >= 10 && percent < 99) return fmt::format("{:.0f}%", percent);
  return fmt::format("{:g}%",
                     percent < 10 ? std::round(percent * 10) / 10 : std::floor(percent * 10) / 10);
}

std::string exact_time(std::int64_t ns) {
  std::string fraction = fmt::format("{:09}", ns % 1'000'000'000);
  while (fraction.size() > 3 && fraction.ends_with("000")) fraction.resize(fraction.size() - 3);
  return format_utc(ns, "%Y-%m-%d %H:%M:%S.") + fraction + " UTC";
}

std::string period_text(const Period& time) {
  const auto rounded = [](std::int64_t ns) { return exact_time(ns - ns % 1'000'000); };
  return rounded(time.begin_ns) + " to " + rounded(time.end_ns);
}

std::string thread_name(const RecordingInfo& info, std::uint32_t tid) {
  const auto known = info.threads.find(tid);
  const bool has_name = known != info.threads.end() && !known->second.empty();
  return has_name ? known->second : "thread " + std::to_string(tid);
}

std::string frame_label(const Frame& frame) {
  return std::string(frame.function) + " (" + std::string(base_name(frame.file)) + ":" +
         std::to_string(frame.line) + ")";
}

std::string native_frame_label(const Frame& frame) {
  const std::string module(base_name(frame.file));
  const bool says_it_all = frame.function.starts_with(module);
  return std::string(frame.function) + (says_it_all ? "" : " (" + module + ")");
}

std::string_view KernelNames::readable(std::string_view name) {
  if (!name.starts_with("_Z")) return name;
  return known_.get(name, [mangled = name] {
    std::string text(mangled);
    int status = 0;
    const std::unique_ptr<char, decltype(&std::free)> plain(
        abi::__cxa_demangle(text.c_str(), nullptr, nullptr, &status), std::free);
    return plain != nullptr ? std::string(plain.get()) : text;
  });
}

}  // namespace contprof
