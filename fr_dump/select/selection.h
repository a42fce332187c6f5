// The selecting flags, but for those of a range of time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace contprof::selecting {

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

}  // namespace contprof::selecting
