// The values of the selecting flags, as people type them.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace contprof::selecting {

// The command line is wrong, whatever the input holds.
struct BadSelection : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Splits at commas, but not within brackets, as in a kernel's "add<float, 4>". Items are trimmed.
std::vector<std::string> names_in(std::string_view list);
// For items that hold no space: "a,b", "a b", "[a, b]" and "a; b" are all lists. In lower case.
std::vector<std::string> words_in(std::span<const std::string> lists);

struct RankRange {
  std::uint32_t first = 0;
  std::uint32_t last = 0;

  bool has(std::uint32_t rank) const { return first <= rank && rank <= last; }
};

// These throw BadSelection, which names the flag.
std::vector<RankRange> typed_ranks(std::span<const std::string> lists);
std::int64_t typed_duration_ns(std::string_view flag, std::string_view text, bool needs_unit);
std::uint64_t typed_size(std::string_view flag, std::string_view text);

// " --name a --name 'b c'", for a shell.
std::string as_flags(std::string_view flag, std::span<const std::string> values);
// "a, b, c and 7 more".
std::string listed(std::span<const std::string> items, std::size_t most);

}  // namespace contprof::selecting
