// A NameTable gives small ids to text. It only grows, and once it is full new text gets no id. Any
// thread may use it, without locks or allocation.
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

// The text of an id. Empty if there is no such id. It is safe on a damaged ring.
std::string_view name_text(const RingView& view, Vocabulary vocabulary, std::uint32_t id);

class NameTable {
 public:
  static constexpr int kPinIdBits = 16;

  NameTable(const RingView& view, Vocabulary vocabulary);

  Name intern(std::string_view text) { return find_or_add(text, /*may_add=*/true); }
  // For text of which there may be no end. It leaves half of the table to the rest.
  Name intern_if_roomy(std::string_view text);

  // The id of text whose address tends to repeat. The address is only a hint, since torch
  // frees names and reuses their memory.
  std::uint32_t intern_by_address(const char* text);

  // For text that is never freed, whose address alone then gives the id. 0 if it is not pinned.
  std::uint32_t pinned_id(const char* text) const {
    const std::uint64_t pin = pins_[place_of(text)].load(std::memory_order_acquire);
    return pin >> kPinIdBits == reinterpret_cast<std::uintptr_t>(text) ? pin % (1 << kPinIdBits)
                                                                       : 0;
  }
  // Of texts that hash alike, only the first gets a pin.
  bool can_pin(const char* text) const { return pins_[place_of(text)].load(kRelaxed) == 0; }
  void pin(const char* text, std::uint32_t id);

 private:
  static constexpr int kPlaceBits = 11;
  using Hint = std::atomic<std::uint64_t>;  // the text's offset << 32 | its id; 0 if unused

  static std::size_t place_of(const char* text) {
    return reinterpret_cast<std::uintptr_t>(text) * 0x9e3779b97f4a7c15U >> (64 - kPlaceBits);
  }

  Name find_or_add(std::string_view text, bool may_add);
  std::uint32_t append(std::string_view text);

  std::span<std::atomic<std::uint32_t>> index_;
  std::span<char> text_;
  std::vector<std::atomic<std::uint32_t>> buckets_;                 // ids, by open addressing
  std::atomic<std::uint64_t> used_{0};                              // names << 32 | bytes
  std::array<std::array<Hint, 2>, 1 << kPlaceBits> hints_{};        // the newer first
  std::array<std::atomic<std::uint64_t>, 1 << kPlaceBits> pins_{};  // the address, then the id
};

// RecentPins is one thread's copy of the pins that it uses. The table's are spread over several
// pages, and a program that runs ops evicts them between two uses.
class RecentPins {
 public:
  // 0 if it is not pinned.
  [[gnu::always_inline]] std::uint32_t id_of(const char* text, const NameTable& table) {
    const auto address = reinterpret_cast<std::uintptr_t>(text);
    std::uint64_t& pin = pins_[address * 0x9e3779b97f4a7c15U >> (64 - kBits)];
    if (pin >> NameTable::kPinIdBits != address) [[unlikely]] {
      const std::uint32_t id = table.pinned_id(text);
      if (id == 0) return 0;
      pin = address << NameTable::kPinIdBits | id;
    }
    return pin % (1 << NameTable::kPinIdBits);
  }

 private:
  static constexpr int kBits = 7;

  std::array<std::uint64_t, 1 << kBits> pins_{};
};

// One thread's memory of the ids of short names. Two words tell such a name from all others, so
// finding it takes no call.
class RecentLabels {
 public:
  // 0 if the table has no id for it.
  [[gnu::always_inline]] std::uint32_t id_of(std::string_view text, NameTable& table) {
    const std::size_t size = text.size();
    if (size == 0 || size > 2 * sizeof(std::uint64_t)) [[unlikely]] {
      return table.intern(text).id;
    }
    const Ends ends = size >= 8   ? ends_of<std::uint64_t>(text)
                      : size >= 4 ? ends_of<std::uint32_t>(text)
                      : size >= 2 ? ends_of<std::uint16_t>(text)
                                  : ends_of<std::uint8_t>(text);
    Label& label = labels_[((ends.head + 3 * ends.tail) * 0x9e3779b97f4a7c15U) >> (64 - kBits)];
    if (label.ends != ends || label.size != size) [[unlikely]] {
      label = {ends, static_cast<std::uint32_t>(size), table.intern(text).id};
    }
    return label.id;
  }

 private:
  static constexpr int kBits = 4;

  // They overlap, unless the text fills both.
  struct Ends {
    std::uint64_t head = 0;
    std::uint64_t tail = 0;
    bool operator==(const Ends&) const = default;
  };
  struct Label {
    Ends ends;
    std::uint32_t size = 0;
    std::uint32_t id = 0;
  };

  template <typename Word>
  static Ends ends_of(std::string_view text) {
    Word head = 0;
    Word tail = 0;
    std::memcpy(&head, text.data(), sizeof head);
    std::memcpy(&tail, text.data() + text.size() - sizeof tail, sizeof tail);
    return {head, tail};
  }

  std::array<Label, 1 << kBits> labels_{};
};

}  // namespace contprof
