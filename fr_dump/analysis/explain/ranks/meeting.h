#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fr_dump/analysis/explain/ranks/job.h"

namespace contprof {

// The first call of a party that some rank waits in. Its later calls only queue behind that one.
struct Meeting {
  const Party* party = nullptr;
  std::uint64_t sequence = 0;
  const Seat* longest = nullptr;  // the rank that has waited longest
  const CollectiveRecord* call = nullptr;
  std::vector<const Seat*> waiting;
  std::vector<const Seat*> absent;
  std::vector<std::uint32_t> unknown;
  bool is_long = false;     // too long to be a rank that is just about to arrive
  bool is_trouble = false;  // it has failed, or has lasted unusually long

  // "all_reduce #418 of group 0", "rank 1's recv #7 from rank 0 in group 0".
  std::string name() const;
  // "ranks 0, 1 and 3 have waited in all_reduce #418 of group 0 for up to 61 s".
  std::string wait_text() const;
  // With the verdict, the time and the collective filled in.
  Finding finding(std::string_view verdict) const;
};

// A call that is open for less than `long_ms` is taken to be under way, and makes no meeting.
std::optional<Meeting> meeting_of(const Party& party, double long_ms, bool has_timed_out);

// Whether the rank has gone past the meeting, and then what shows it.
std::optional<std::string> sign_of_skipping(const Seat& seat, const Signature& expected,
                                            const Party& party);
// The first call of a party on which its ranks disagree. One that all have finished counts only
// if the party `is_stuck`.
std::optional<Finding> find_mismatch(const Party& party, bool is_stuck);

std::vector<std::uint32_t> ranks_of(const std::vector<const Seat*>& seats);

}  // namespace contprof
