// These copy to and from memory that another thread may be rewriting. The copy can be torn, and a
// sequence number tells whether it was. Relaxed atomics make that race defined, and cost the same
// as plain moves.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "base/text.h"

namespace contprof {

inline constexpr auto kRelaxed = std::memory_order_relaxed;

inline char* store_shared(char* to, char byte) {
  __atomic_store_n(to, byte, __ATOMIC_RELAXED);
  return to + 1;
}

inline char* store_shared(char* to, std::string_view bytes) {
  for (const char byte : bytes) to = store_shared(to, byte);
  return to;
}

inline void load_shared(char* to, const char* from, std::size_t size) {
  std::size_t done = 0;
  if (reinterpret_cast<std::uintptr_t>(from) % 8 == 0) {
    for (; done + 8 <= size; done += 8) {
      const std::uint64_t word =
          __atomic_load_n(reinterpret_cast<const std::uint64_t*>(from + done), __ATOMIC_RELAXED);
      std::memcpy(to + done, &word, 8);
    }
  }
  for (; done < size; ++done) to[done] = __atomic_load_n(from + done, __ATOMIC_RELAXED);
}

// A small value behind a sequence lock. Neither side ever waits for the other.
template <typename T>
class Published {
 public:
  // False if another thread is storing.
  bool try_store(const T& value) {
    std::uint64_t sequence = sequence_.load(std::memory_order_relaxed) & ~std::uint64_t{1};
    if (!sequence_.compare_exchange_strong(sequence, sequence + 1, std::memory_order_acquire)) {
      return false;
    }
    std::atomic_thread_fence(std::memory_order_release);
    const auto words = std::bit_cast<Words>(value);
    for (std::size_t i = 0; i < words.size(); ++i) {
      words_[i].store(words[i], std::memory_order_relaxed);
    }
    sequence_.store(sequence + 2, std::memory_order_release);
    return true;
  }

  // A process that is killed in mid-store leaves no value, so this spares needless stores.
  void store_if_changed(const T& value) {
    if (try_load() != value) try_store(value);
  }

  // Nothing if it was never stored, or is being stored now.
  std::optional<T> try_load() const {
    const std::uint64_t sequence = sequence_.load(std::memory_order_acquire);
    if (sequence == 0 || sequence % 2 != 0) return std::nullopt;
    Words words{};
    for (std::size_t i = 0; i < words.size(); ++i) {
      words[i] = words_[i].load(std::memory_order_relaxed);
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    if (sequence_.load(std::memory_order_relaxed) != sequence) return std::nullopt;
    return std::bit_cast<T>(words);
  }

 private:
  using Words = std::array<std::uint64_t, sizeof(T) / 8>;

  std::atomic<std::uint64_t> sequence_;
  std::array<std::atomic<std::uint64_t>, sizeof(T) / 8> words_;
};

// These put text in a field of fixed size, padded with zeros, and take it out again.
template <std::size_t size>
std::array<char, size> padded(std::string_view text) {
  std::array<char, size> field{};
  cut_utf8(text, size).copy(field.data(), size);
  return field;
}

// It is safe on any bytes.
template <std::size_t size>
std::string_view unpadded(const std::array<char, size>& field) {
  return {field.data(), strnlen(field.data(), size)};
}

}  // namespace contprof
