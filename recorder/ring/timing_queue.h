// A TimingQueue brings the time of each step and span to the slowdown rule. Writers never wait, and
// overwrite what was not taken in time, which leaves a fair sample.
#pragma once

#include <vector>

#include "base/clock.h"
#include "recorder/pace/sizes.h"
#include "recorder/ring/record.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {

struct TimedRange {
  Ticks start = 0;
  Ticks end = 0;
  std::uint64_t number = 0;
  pace::Size size{};
  std::array<char, 16> phase{};  // its argument of that name
  std::uint32_t name_id = 0;
  Category category = Category::kStep;
  bool is_request = false;
};

class TimingQueue {
 public:
  void add(const Record& record) {
    const std::uint64_t place = next_.fetch_add(1, kRelaxed);
    Cell cell{record.start,    record.end, record.number, record.name.id,
              record.category, 0,          lap_of(place), {}};
    cell.args_bytes =
        static_cast<std::uint16_t>(record.args.text.copy(cell.args.data(), cell.args.size()));
    cells_[place % kCells].try_store(cell);
  }

  // For one thread. It parses the arguments, which allocates.
  std::vector<TimedRange> take_all();

 private:
  struct Cell {
    Ticks start;
    Ticks end;
    std::uint64_t number;
    std::uint32_t name_id;
    Category category;
    std::uint16_t args_bytes;
    std::uint16_t lap;           // of the queue
    std::array<char, 464> args;  // a request's sizes come after its ids
  };

  static constexpr std::uint64_t kCells = 1024;
  static std::uint16_t lap_of(std::uint64_t place) {
    return static_cast<std::uint16_t>(place / kCells);
  }

  std::atomic<std::uint64_t> next_{0};
  std::array<Published<Cell>, kCells> cells_{};
  std::uint64_t taken_ = 0;
};

}  // namespace contprof
