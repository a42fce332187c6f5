#include "recorder/ring/control_block.h"

#include <fmt/core.h>

#include "base/background.h"
#include "base/file.h"

namespace contprof {

void ControlBlock::ring_doorbell() { change_and_wake(doorbell); }

void ControlBlock::wait_for_doorbell(std::uint32_t seen, Ticks patience) {
  wait_for_change(doorbell, seen, patience);
}

void ControlBlock::set_sources(const std::map<std::string, std::string>& statuses) {
  constexpr std::size_t kLongestStatus = 300;
  std::vector<std::string> words;
  for (const auto& [name, status] : statuses) {
    words.push_back(name);
    words.emplace_back(cut_utf8(status, kLongestStatus));
  }
  sources.store_if_changed(FixedText<2048>::of(join_words(words)));
}

void ControlBlock::set_destination(const Destination& place) {
  destination.store_if_changed(place);
}

std::map<std::string, std::string> ControlBlock::read_sources() const {
  std::optional<FixedText<2048>> text;
  for (int tries = 0; tries < 100 && !text; ++tries) text = sources.try_load();
  const std::vector<std::string> words = split_words(text ? text->str() : "");
  std::map<std::string, std::string> statuses;
  for (std::size_t i = 0; i + 1 < words.size(); i += 2) statuses[words[i]] = words[i + 1];
  return statuses;
}

std::uint64_t random_id() { return std::stoull(random_suffix(), nullptr, 16) | 1U; }

std::string id_text(std::uint64_t id) { return fmt::format("{:016x}", id); }

std::string join_words(std::span<const std::string> words) {
  std::string text;
  for (const std::string& word : words) text.append(word).push_back('\0');
  return text;
}

std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words;
  for (std::size_t end = 0; (end = text.find('\0')) != std::string_view::npos;) {
    words.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  return words;
}

}  // namespace contprof
