#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "fr_dump/analysis/stats/pieces.h"

namespace contprof::views {

// Cuts time into stretches in each of which the same kinds of piece are under way. It takes the
// pieces by their start.
class Sweep {
 public:
  // Gives `visit` the begin and end of each stretch up to `ns`, during which it may call is_on().
  template <typename Visit>
  void advance(std::int64_t ns, const Visit& visit) {
    while (now_ns_ < ns) {
      std::int64_t next_ns = ns;
      for (const std::int64_t end_ns : ends_) {
        if (end_ns > now_ns_) next_ns = std::min(next_ns, end_ns);
      }
      visit(now_ns_, next_ns);
      now_ns_ = next_ns;
    }
  }

  // Advance to its start first.
  void add(const Piece& piece) {
    std::int64_t& end_ns = ends_[static_cast<std::size_t>(piece.kind)];
    end_ns = std::max(end_ns, piece.end_ns);
  }

  bool is_on(Piece::Kind kind) const { return ends_[static_cast<std::size_t>(kind)] > now_ns_; }

 private:
  std::int64_t now_ns_ = 0;
  std::array<std::int64_t, static_cast<std::size_t>(Piece::Kind::kTransfer) + 1> ends_{};
};

}  // namespace contprof::views
