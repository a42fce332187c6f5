#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "recorder/ring/layout.h"

namespace contprof {

inline constexpr std::size_t kMaxInternedText = 8192;
inline constexpr std::size_t kMaxInlineText = 1024;

// Text as a record refers to it: by id, or spelled out if the id is 0.
struct Name {
  std::uint32_t id = 0;
  std::string_view text;
};

// The text of an id. Empty if there is no such id. Safe on a damaged ring.
std::string_view name_text(const RingView& view, Vocabulary vocabulary, std::uint32_t id);

// Gives small ids to text. It only grows, and once it is full new text gets no id. Any thread
// may use it, without locks or allocation.
class NameTable {
 public:
  NameTable(const RingView& view, Vocabulary vocabulary);

  Name intern(std::string_view text);

  // The id of text whose address tends to repeat. The address is only a hint, since torch
  // frees names and reuses their memory.
  std::uint32_t intern_by_address(const char* text) {
    const auto address = reinterpret_cast<std::uintptr_t>(text);
    auto& hint = hints_[(address * 0x9e3779b97f4a7c15U) >> (64 - kHintBits)];
    const std::uint64_t seen = hint.load(std::memory_order_acquire);
    if (seen != 0 && std::strcmp(text, text_.data() + (seen >> 32)) == 0) [[likely]] {
      return seen & 0xffffffff;
    }
    return intern_and_hint(text, hint);
  }

 private:
  static constexpr int kHintBits = 11;

  std::uint32_t intern_and_hint(const char* text, std::atomic<std::uint64_t>& hint);
  std::uint32_t append(std::string_view text);

  std::span<std::atomic<std::uint32_t>> index_;
  std::span<char> text_;
  std::vector<std::atomic<std::uint32_t>> buckets_;                 // ids, by open addressing
  std::atomic<std::uint64_t> used_{0};                              // names << 32 | bytes
  std::array<std::atomic<std::uint64_t>, 1 << kHintBits> hints_{};  // text offset << 32 | id
};

}  // namespace contprof
