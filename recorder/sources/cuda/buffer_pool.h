// A BufferPool holds the buffers that CUPTI fills. CUPTI asks for them under its own lock, on the
// program's threads, so the pool takes no lock. It is never freed, as CUPTI may hold on to any of
// them.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/clock.h"

namespace contprof::cuda {

class BufferPool {
 public:
  static constexpr std::size_t kBufferBytes = std::size_t{256} << 10;
  static constexpr std::size_t kRegular = 64;
  // Address space only, until they are used. For a CUPTI that must not be refused, they last
  // while collection is being switched off.
  static constexpr std::size_t kReserve = 192;

  // Throws std::system_error.
  BufferPool();

  // Empty if none is free. One unfinished kernel makes CUPTI hold back a whole buffer, and a busy
  // GPU always has one. So it is cut to a size that the program will soon have filled.
  std::span<std::uint8_t> take(bool may_use_reserve, Ticks time);
  bool owns(const std::uint8_t* buffer) const;
  void give_back(std::uint8_t* buffer);
  std::size_t lent() const;

  // Awaits the buffers that are lent now, and not those that a busy program takes later.
  void await_lent();
  bool awaits_any() const { return awaited_since() != kNever; }
  // When the oldest of them was lent, or kNever.
  Ticks awaited_since() const;
  // Those still awaited may never come back, so they are not awaited again.
  void write_off_awaited();

 private:
  using Bits = std::array<std::atomic<std::uint64_t>, (kRegular + kReserve) / 64>;  // one each

  std::size_t size_at(Ticks time);

  std::uint8_t* memory_;
  std::atomic<std::size_t> last_size_{0};
  std::atomic<Ticks> last_taken_{0};
  std::array<std::atomic<Ticks>, kRegular + kReserve> lent_at_{};
  Bits lent_{};
  Bits due_{};  // lent, and not written off
  Bits awaited_{};
};

}  // namespace contprof::cuda
