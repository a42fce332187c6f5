// A stack as bytes: for each frame, outermost first, three numbers and then its two names.
#pragma once

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "recorder/event.h"

namespace contprof::kineto {

inline void append_frame(std::string& bytes, const Frame& frame) {
  const std::array<std::uint32_t, 3> numbers{static_cast<std::uint32_t>(frame.function.size()),
                                             static_cast<std::uint32_t>(frame.file.size()),
                                             frame.line};
  bytes.append(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
  bytes.append(frame.function).append(frame.file);
}

inline void read_frames(std::string_view bytes, std::vector<Frame>& frames) {
  frames.clear();
  while (!bytes.empty()) {
    std::array<std::uint32_t, 3> numbers{};
    std::memcpy(numbers.data(), bytes.data(), sizeof numbers);
    bytes.remove_prefix(sizeof numbers);
    const auto [function, file, line] = numbers;
    frames.push_back({bytes.substr(0, function), bytes.substr(function, file), line});
    bytes.remove_prefix(function + file);
  }
}

}  // namespace contprof::kineto
