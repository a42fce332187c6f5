// Values as the bytes that they are in memory. A job's processes have one byte order, as its
// store's own protocol requires.
#pragma once

#include <cstring>
#include <optional>
#include <string>

namespace contprof {

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename T>
std::optional<T> value_in(const std::string& bytes) {
  if (bytes.size() != sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

}  // namespace contprof
