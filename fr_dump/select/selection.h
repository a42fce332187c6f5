// A Selection is the selecting flags as people type them, but for those of a range of time.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace contprof::select {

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
std::vector<RankRange> parse_ranks_flag(std::span<const std::string> lists);
std::int64_t parse_duration_flag(std::string_view flag, std::string_view text, bool needs_unit);
std::uint64_t parse_size_flag(std::string_view flag, std::string_view text);

// " --name a --name 'b c'", for a shell.
std::string as_flags(std::string_view flag, std::span<const std::string> values);

// The selecting flags, but for those of a range of time.
// As typed. A flag that was repeated has several values.
struct Selection {
  std::optional<std::string> around;
  std::optional<std::string> request;
  std::vector<std::string> ranks;
  std::vector<std::string> threads;
  std::vector<std::string> categories;
  std::vector<std::string> names;
  std::optional<std::string> min_duration;

  // Throws BadSelection for what no input could mend.
  void check() const;
  std::int64_t around_ns() const;
  std::int64_t min_duration_ns() const;
  // For a shell, each flag after a space: those that judge each event by itself, and all.
  std::string filter_flags() const;
  std::string flags() const;
};

}  // namespace contprof::select
