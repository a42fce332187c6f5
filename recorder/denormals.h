// Arithmetic on denormal numbers is many times slower on most x86 processors, which note in a flag
// of each thread that they have met one.
#pragma once

#include <atomic>
#include <cstdint>

namespace contprof {

inline std::atomic<std::uint64_t> ranges_with_denormals{0};

// This is for the end of a long range. It clears the flag, which <fenv.h> does not show.
inline void count_denormals() {
#if defined(__x86_64__)
  constexpr unsigned kDenormalOperand = 2;
  const unsigned state = __builtin_ia32_stmxcsr();
  if ((state & kDenormalOperand) == 0) return;
  __builtin_ia32_ldmxcsr(state & ~kDenormalOperand);
  ranges_with_denormals.fetch_add(1, std::memory_order_relaxed);
#endif
}

}  // namespace contprof
