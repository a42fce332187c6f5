// The size of a step or a request is what its time is expected to follow, such as its tokens.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "recorder/args.h"

namespace contprof::pace {

// Whether an argument with this name is a size.
bool names_a_size(std::string_view key);

// A Size sums up the sizes among a range's arguments.
struct Size {
  double amount = 1;       // their product
  std::uint32_t kind = 0;  // the same for ranges whose sizes are each within about a quarter
  std::uint32_t keys = 0;
};
Size size_of(std::string_view args);

// StepSizes adds up the sizes that counters and spans give during a step. It takes only these exact
// names, since a counter such as "queue_size" or "tokens_per_s" is no size of the step's.
class StepSizes {
 public:
  void add(std::string_view name, double value);
  void add_args(std::string_view args);
  // Afterwards it is empty.
  void move_to(ArgsBuilder& args);

 private:
  static constexpr std::array<std::string_view, 5> kNames{"tokens", "num_tokens", "batch_size",
                                                          "seq_len", "batch_elements"};
  std::array<double, kNames.size()> sums_{};
};

}  // namespace contprof::pace
