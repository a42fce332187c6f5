#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "fr_dump/output/profile/profile.h"
#include "fr_dump/output/profile/slices.h"

namespace contprof::profile {

// Goes through one thread's pieces in order, and gives each moment to one stack.
class Sweep {
 public:
  using Charge = std::function<void(std::string_view stack, const ProfileValues& values)>;

  Sweep(Frames& frames, Charge charge);

  void add(const Piece& piece);
  // Ends the thread. Another may follow.
  void finish();

 private:
  struct OpenRange {
    std::int64_t start_ns;
    std::int64_t end_ns;
    std::size_t labels;  // how many of the ranges down to here go above the Python frames
    ProfileValues own;
  };

  void advance_to(std::int64_t ns);
  void spend_until(std::int64_t ns);
  void open(const Piece& range);
  void close_ended();
  void charge_sampled();
  TextStore::Id python_stack_now() const;
  void charge_apart(FrameId heading, FrameId frame, const ProfileValues& values);
  // The outermost `depth` ranges, with a Python stack among them.
  std::string& merged(std::size_t depth, TextStore::Id python_stack);

  Frames& frames_;
  Charge charge_;
  FrameId overlapping_heading_;
  FrameId orphan_heading_;
  FrameId no_stack_;
  std::int64_t now_ns_ = 0;
  std::vector<OpenRange> open_;
  std::string open_stack_;
  Piece sample_;  // the latest of each
  Piece usage_;
  ProfileValues sampled_;  // not yet charged to sample_ and the first sampled_depth_ ranges
  std::size_t sampled_depth_ = 0;
  ProfileValues unseen_;
  std::string merged_;
};

}  // namespace contprof::profile
