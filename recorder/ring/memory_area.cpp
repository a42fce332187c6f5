#include "recorder/ring/memory_area.h"

#include <map>

#include "base/process.h"

namespace contprof {
namespace {
namespace memory_codec {

using memory::HeapProfile;
using memory::HeapSite;
using memory::Row;

constexpr std::int64_t period_of(std::size_t tier) { return memory::kSecond / 4 << (3 * tier); }

// A store takes nanoseconds, unless its thread has been preempted or killed.
template <typename T>
std::optional<T> load_patiently(const Published<T>& value) {
  std::optional<T> loaded;
  for (int tries = 0; tries < 16 && !loaded; ++tries) loaded = value.try_load();
  return loaded;
}

// A profile is words that each end in a zero byte. A text is spelled out after "=" the first time,
// and from then on given by its number.
class WordWriter {
 public:
  void put(std::int64_t number) { words.append(std::to_string(number)).push_back('\0'); }
  void put(const std::string& text) {
    const auto [known, is_new] = numbers_.try_emplace(text, numbers_.size());
    if (!is_new) return put(known->second);
    words.append("=").append(text, 0, text.find('\0')).push_back('\0');
  }
  void put(const OwnedFrame& frame) {
    put(frame.function);
    put(frame.file);
    put(frame.line);
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(std::ssize(items));
    for (const T& item : items) put(item);
  }
  void put(const HeapSite& site) {
    put(site.stack);
    put(site.library);
    put(site.bytes);
    put(site.lows);
  }

  std::string words;

 private:
  std::map<std::string, std::int64_t> numbers_;
};

class WordReader {
 public:
  explicit WordReader(std::string_view words) : rest_(words) {}

  bool is_done() const { return rest_.empty(); }
  template <std::integral T>
  void get(T& number) {
    number = number_in<T>(next());
  }
  void get(std::string& text) {
    constexpr std::size_t kLongest = 2048;
    const std::string_view word = next();
    if (word.starts_with('=')) texts_.push_back(word.substr(1, kLongest));
    const auto index = word.starts_with('=') ? texts_.size() - 1 : number_in<std::size_t>(word);
    if (index < texts_.size()) text = texts_[index];
  }
  void get(OwnedFrame& frame) {
    get(frame.function);
    get(frame.file);
    get(frame.line);
  }
  template <typename T>
  void get(std::vector<T>& items) {
    for (auto left = number_in<std::uint8_t>(next()); left > 0 && !is_done(); --left)
      get(items.emplace_back());
  }
  void get(HeapSite& site) {
    get(site.stack);
    get(site.library);
    get(site.bytes);
    get(site.lows);
  }

 private:
  std::string_view next() {
    const std::string_view word = rest_.substr(0, rest_.find('\0'));
    rest_.remove_prefix(std::min(word.size() + 1, rest_.size()));
    return word;
  }

  std::string_view rest_;
  std::vector<std::string_view> texts_;
};

std::string encode(const HeapProfile& profile, std::size_t room) {
  constexpr std::size_t kRoomForNumbers = 21 * memory::kHeapNumbers.size();
  WordWriter body;
  body.put(profile.lacks);
  std::int64_t left_out = 0;
  for (const HeapSite& site : profile.sites) {
    const std::size_t before = body.words.size();
    if (left_out == 0) body.put(site);
    if (left_out == 0 && body.words.size() + kRoomForNumbers <= room) continue;
    body.words.resize(before);
    left_out += std::max<std::int64_t>(site.bytes, 1);
  }
  WordWriter head;
  for (const auto& [name, field] : memory::kHeapNumbers)
    head.put(profile.*field + (field == &HeapProfile::left_out_bytes ? left_out : 0));
  return head.words + body.words;
}

HeapProfile decode(std::string_view words) {
  HeapProfile profile;
  WordReader reader(words);
  for (const auto& [name, field] : memory::kHeapNumbers) reader.get(profile.*field);
  reader.get(profile.lacks);
  while (!reader.is_done()) reader.get(profile.sites.emplace_back());
  return profile;
}

}  // namespace memory_codec
}  // namespace

MemoryState MemoryArea::state() const {
  MemoryState state = memory_codec::load_patiently(fixed().state).value_or(MemoryState{});
  if (index_of(state.limit_kind) >= memory::kLimitKindNames.size()) state.limit_kind = {};
  return state;
}

void MemoryArea::add(const memory::Row& reading) const {
  fixed().latest.try_store(reading);
  for (std::size_t tier = 0; tier < kTiers; ++tier) {
    const std::int64_t period = memory_codec::period_of(tier);
    Published<memory::Row>& place = fixed().tiers[tier][reading.end_ns / period % kRowsPerTier];
    memory::Row row = reading;
    if (const auto old = place.try_load(); old && old->end_ns / period == row.end_ns / period) {
      row.begin_ns = old->begin_ns;
      row.own_low = std::min(row.own_low, old->own_low);
      row.own_high = std::max(row.own_high, old->own_high);
      if (old->limit == row.limit) {
        row.used_low = std::min(row.used_low, old->used_low);
        row.used_high = std::max(row.used_high, old->used_high);
      }
    }
    place.try_store(row);
  }
}

memory::History MemoryArea::history() const {
  const auto is_sane = [](const memory::Row& row) {
    return row.begin_ns <= row.end_ns && std::ranges::all_of(memory::kColumns, [&](auto& column) {
             return row.*column.field >= 0 && row.*column.field < kReach * kTickNs;
           });
  };
  memory::History rows;
  std::int64_t covered_from = INT64_MAX;  // by finer tiers
  std::int64_t present = 0;
  for (std::size_t tier = 0; tier < kTiers; ++tier) {
    memory::History of_tier;
    for (const Published<memory::Row>& place : fixed().tiers[tier]) {
      const std::optional<memory::Row> row = memory_codec::load_patiently(place);
      if (!row || !is_sane(*row)) continue;
      of_tier.push_back(*row);
      present = std::max(present, row->end_ns);
    }
    // It gives way at the start of one of the next tier's periods.
    const std::int64_t period = memory_codec::period_of(tier);
    const std::int64_t oldest = present / period - (kRowsPerTier - 2);
    const std::int64_t from = (tier + 1 < kTiers ? (oldest + 7) / 8 * 8 : oldest) * period;
    for (const memory::Row& row : of_tier) {
      if (row.begin_ns >= from && row.end_ns < covered_from) rows.push_back(row);
    }
    covered_from = std::min(covered_from, from);
  }
  std::ranges::sort(rows, {}, &memory::Row::begin_ns);
  return rows;
}

std::span<char> MemoryArea::profile(std::size_t index) const {
  const std::size_t bytes = (area_.size() - sizeof(Fixed)) / 2 / 8 * 8;
  return {reinterpret_cast<char*>(area_.data()) + sizeof(Fixed) + index * bytes, bytes};
}

void MemoryArea::publish(const memory::HeapProfile& heap) const {
  auto& numbers = fixed().profile_numbers;
  const std::size_t older = numbers[0].load() < numbers[1].load() ? 0 : 1;
  const std::string words = memory_codec::encode(heap, profile(older).size());
  numbers[older].store(0, kRelaxed);
  std::atomic_thread_fence(std::memory_order_release);
  store_shared(profile(older).data(), words);
  fixed().profile_bytes[older].store(words.size(), kRelaxed);
  numbers[older].store(numbers[1 - older].load() + 1, std::memory_order_release);
}

memory::HeapProfile MemoryArea::heap() const {
  const auto& numbers = fixed().profile_numbers;
  for (int tries = 0; tries < 4; ++tries) {
    const std::size_t newer = numbers[0].load() < numbers[1].load() ? 1 : 0;
    const std::uint64_t number = numbers[newer].load(std::memory_order_acquire);
    const std::span<const char> place = profile(newer);
    std::string words(std::min<std::size_t>(fixed().profile_bytes[newer], place.size()), '\0');
    load_shared(words.data(), place.data(), words.size());
    std::atomic_thread_fence(std::memory_order_acquire);
    if (number != 0 && numbers[newer].load(kRelaxed) == number) return memory_codec::decode(words);
  }
  return {};
}

}  // namespace contprof
