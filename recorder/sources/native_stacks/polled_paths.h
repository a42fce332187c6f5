// A loop that polls a path is nearly always found asleep, so no capture shows the path. These keep
// the one that each thread asked about last.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace contprof::native_stacks {

// Callers take turns.
void note_path(std::uint32_t tid, std::string_view path);
// It is empty unless the thread has asked about it again and again, and still does.
std::string polled_path(std::uint32_t tid);

}  // namespace contprof::native_stacks
