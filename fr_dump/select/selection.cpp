#include "fr_dump/select/selection.h"

#include "fr_dump/select/flag_values.h"

namespace contprof::selecting {
namespace {

std::string as_flag_if_given(std::string_view flag, const std::optional<std::string>& value) {
  return value ? as_flags(flag, {&*value, 1}) : "";
}

void refuse_blank(const std::string& flag, std::span<const std::string> values) {
  for (const std::string& value : values) {
    if (value.find_first_not_of(" \t\r\n") != std::string::npos) continue;
    throw BadSelection(flag + " is empty; give it a value, or leave it out");
  }
}

}  // namespace

void Selection::check() const {
  around_ns();
  min_duration_ns();
  typed_ranks(ranks);
  refuse_blank("--thread", threads);
  refuse_blank("--name", names);
  if (request) refuse_blank("--request", {&*request, 1});
  if (!categories.empty() && words_in(categories).empty()) {
    throw BadSelection("--category takes categories such as op,span or kernel");
  }
}

std::int64_t Selection::around_ns() const {
  return around ? typed_duration_ns("--around", *around, /*needs_unit=*/false) : 0;
}

// A bare 5 could as well be us or ms as seconds.
std::int64_t Selection::min_duration_ns() const {
  return min_duration ? typed_duration_ns("--min-duration", *min_duration, /*needs_unit=*/true) : 0;
}

std::string Selection::filter_flags() const {
  return as_flags("--thread", threads) + as_flags("--category", categories) +
         as_flags("--name", names) + as_flag_if_given("--min-duration", min_duration);
}

std::string Selection::flags() const {
  return as_flag_if_given("--around", around) + as_flag_if_given("--request", request) +
         as_flags("--rank", ranks) + filter_flags();
}

}  // namespace contprof::selecting
