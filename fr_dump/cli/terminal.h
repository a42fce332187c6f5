// stderr, and what terminals can do.
#pragma once

#include <string>
#include <string_view>

namespace contprof::cli {

// A line on stderr.
void tell(const std::string& message);

// It is a terminal that takes escapes.
bool is_capable_terminal(int file);
// And NO_COLOR does not forbid it.
bool takes_colour(int file);

// A line on stderr that the next replaces, and that tell() erases. Any thread may call these.
void show_status(std::string_view text);
void erase_status();
// For good, because other output may reach the same terminal.
void end_status();

}  // namespace contprof::cli
