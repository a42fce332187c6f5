// The ring keeps threads' names in a fixed table where the living displace the dead.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/process.h"
#include "recorder/ring/layout.h"

namespace contprof {

void set_thread_name(const RingView& view, std::uint32_t tid, std::string_view name);
// Uses the kernel's name for the calling thread, unless it has been given one.
void name_this_thread_by_default(const RingView& view);
std::map<std::uint32_t, std::string> read_thread_names(const RingView& view);

}  // namespace contprof
