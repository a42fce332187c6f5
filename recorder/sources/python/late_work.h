// LateWork tells whether any open range has been open for longer than is usual for its name. It
// learns from the ages that it sees itself, so the program's threads do nothing for it.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "recorder/ring/layout.h"

namespace contprof {

// OpenWork is what one check found. A start is that of the youngest such range, or 0 for none.
struct OpenWork {
  Ticks late_since = 0;
  Ticks long_since = 0;  // a span or a step that is on time, and has lasted from check to check
  bool has_short = false;
};

class LateWork {
 public:
  // A range that has been late for this long has samples enough, and no longer counts.
  static constexpr Ticks kLongestLateness = 10 * kTicksPerSecond;

  explicit LateWork(const RingView& view) : view_(view) {}

  OpenWork check(Ticks time);

 private:
  // An Ages keeps the greatest age at which each of the last ranges of one name was seen.
  class Ages {
   public:
    // One in `one_in` may be over the limit.
    void add(Ticks age, std::size_t one_in);
    // 0 until enough have ended.
    Ticks limit() const { return limit_; }

   private:
    std::array<float, 64> ages_{};
    std::size_t count_ = 0;
    Ticks limit_ = 0;
  };
  struct Seen {
    std::uint32_t index;  // of its entry
    std::uint32_t state;
    Category category;
    std::uint32_t name_id;
    Ticks age;
    bool is_late = false;

    bool is_span() const { return category == Category::kSpan || category == Category::kStep; }
    std::uint64_t name() const { return std::uint64_t{name_id} << 8 | index_of(category); }
  };

  // False if the entry is not in use.
  bool read(std::uint32_t index, Ticks time);
  void read_all(Ticks time);
  void learn(const Seen& ended);
  Ticks limit_for(const Seen& range) const;

  RingView view_;
  std::vector<Seen> open_;
  std::vector<Seen> open_before_;
  std::unordered_map<std::uint64_t, Ages> by_name_;
  // These are for names with no limit yet, such as those that hold an id and never repeat.
  std::array<Ages, kCategories.size()> by_category_{};
};

}  // namespace contprof
