// Ranks that make different calls under one number, and ranks that have left a call out.
#include <algorithm>
#include <map>
#include <set>

#include "fr_dump/analysis/explain/ranks/meeting.h"
#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

// Without what may lawfully differ between ranks.
Signature binding_part(const Signature& what, bool is_stuck) {
  // NCCL gathers lists of uneven tensors, so their sizes tell only once all else has failed.
  const bool has_one_size = what.kind.starts_with("all_reduce") || what.kind == "broadcast" ||
                            what.kind.starts_with("reduce") ||
                            (what.kind.starts_with("all_gather") && is_stuck);
  return has_one_size ? what : Signature{what.kind, 0, {}};
}

struct Camp {
  Signature what;
  std::vector<const Seat*> seats;
  bool is_habit = false;  // the group has made this call before
};

// The largest first.
std::vector<Camp> camps_at(const Party& party, std::uint64_t sequence, bool is_stuck) {
  const bool is_stuck_here =
      is_stuck &&
      std::ranges::all_of(
          party.seats,
          [&](const Seat& seat) { return seat.digest == nullptr || seat.entered() >= sequence; }) &&
      std::ranges::any_of(party.seats, [&](const Seat& seat) {
        return seat.pending() && seat.pending()->sequence == sequence;
      });
  std::map<Signature, Camp> by_call;
  for (const Seat& seat : party.seats) {
    const CollectiveRecord* call = seat.call(sequence);
    if (call == nullptr) continue;
    Signature what = binding_part(call->what, is_stuck_here);
    // A receive's buffer may be the larger.
    if (party.kind == Party::Kind::kPair) what = {"", call->what.bytes, {}};
    Camp& camp = by_call[what];
    camp.what = call->what;
    camp.seats.push_back(&seat);
    camp.is_habit |= std::ranges::any_of(seat.channel->calls, [&](const CollectiveRecord& before) {
      return before.sequence < sequence && before.what == call->what;
    });
  }
  std::vector<Camp> camps;
  for (auto& [what, camp] : by_call) camps.push_back(std::move(camp));
  std::ranges::stable_sort(camps, std::greater(), [](const Camp& camp) {
    return std::pair(camp.seats.size(), camp.is_habit);
  });
  return camps;
}

std::string camp_text(const Camp& camp) {
  return ranks_text(ranks_of(camp.seats)) + " called " + signature_text(camp.what);
}

Finding disagreement(const Party& party, std::uint64_t sequence, std::vector<Camp> camps) {
  constexpr std::size_t kMostCampsTold = 4;
  const auto skipping = [&](const Camp& camp, const Camp& other) {
    return sign_of_skipping(*camp.seats.front(), other.what, party);
  };
  const bool is_tie = camps[0].seats.size() == camps[1].seats.size();
  if (is_tie && skipping(camps[0], camps[1]) && !skipping(camps[1], camps[0])) {
    std::swap(camps[0], camps[1]);
  }
  const Camp& most = camps[0];
  const Camp& odd = camps[1];
  const std::optional<std::string> skipped = skipping(odd, most);
  const bool can_blame = !is_tie || skipped || most.is_habit != odd.is_habit;

  Finding finding;
  finding.verdict = skipped ? "skipped" : "mismatch";
  finding.collective = {party.group, sequence, most.what.kind};
  for (const Camp& camp : camps) {
    for (const Seat* seat : camp.seats) {
      finding.ms = std::max(finding.ms, seat->call(sequence)->ms());
      if (&camp != &most || !can_blame) finding.ranks.push_back(seat->rank);
    }
    if (finding.evidence.size() < kMostCampsTold) finding.evidence.push_back(camp_text(camp));
  }
  std::sort(finding.ranks.begin(), finding.ranks.end());
  const std::string name = fmt::format("#{} of group {}", sequence, party.group);
  const char* differs = party.kind == Party::Kind::kGroup && most.what.kind != odd.what.kind
                            ? "kind"
                        : most.what.bytes != odd.what.bytes ? "size"
                                                            : "type";
  if (skipped) {
    finding.summary =
        fmt::format("{} skipped {} {} and went on to {}", ranks_text(ranks_of(odd.seats)),
                    most.what.kind, name, signature_text(odd.what));
    finding.evidence.push_back(*skipped);
  } else {
    finding.summary = fmt::format("a mismatch of {} in {}: {}, but {}", differs, name,
                                  camp_text(odd), camp_text(most));
    if (camps.size() == 2) finding.evidence.clear();
  }
  if (!can_blame) {
    finding.evidence.emplace_back("there is no majority to say which is right");
    return finding;
  }
  const Seat& culprit = *odd.seats.front();
  finding.rank = culprit.rank;
  if (const std::optional<StuckFrame>& stuck = culprit.digest->stuck) {
    finding.where = stuck->at;
    finding.summary +=
        fmt::format("; rank {} {} in {}", culprit.rank,
                    culprit.digest->is_dead() ? "was last" : "is", code_text(stuck->at));
  }
  return finding;
}

// Both must be stuck in it, or one has failed: tags let messages overtake one another.
bool is_bad_message(const Party& party, std::uint64_t sequence, bool is_stuck) {
  const CollectiveRecord* sent = party.seats[0].call(sequence);
  const CollectiveRecord* received = party.seats[1].call(sequence);
  if (sent == nullptr || received == nullptr) return false;
  if (!received->is_unfinished()) return false;
  return is_stuck || (party.seats[1].digest->is_dead() && sent->what.bytes > received->what.bytes);
}

}  // namespace

std::optional<std::string> sign_of_skipping(const Seat& seat, const Signature& expected,
                                            const Party& party) {
  const RankDigest& rank = *seat.digest;
  const bool is_omitted = std::ranges::any_of(rank.omitted, [&](const Omission& omission) {
    return omission.group == party.group && omission.what == expected;
  });
  if (is_omitted) {
    return fmt::format("the last few times, rank {} did call {} at this point", seat.rank,
                       expected.kind);
  }
  // Only where all the others are in one step can steps be compared.
  std::set<std::optional<std::uint64_t>> steps;
  for (const Seat& other : party.seats) {
    const CollectiveRecord* call = other.pending();
    if (&other != &seat && call != nullptr && call->what == expected)
      steps.insert(other.digest->step);
  }
  if (party.kind != Party::Kind::kGroup || steps.size() != 1) return std::nullopt;
  const std::optional<std::uint64_t> step = *steps.begin();
  if (!step || !rank.step || *rank.step != *step + 1) return std::nullopt;
  return fmt::format("rank {} has reached step {}, while the others wait in step {}", seat.rank,
                     *rank.step, *step);
}

std::optional<Finding> find_mismatch(const Party& party, bool is_stuck) {
  if (!party.is_numbered_alike) return std::nullopt;
  std::set<std::uint64_t> sequences;
  for (const Seat& seat : party.seats) {
    if (seat.channel == nullptr) continue;
    for (const CollectiveRecord& call : seat.channel->calls) {
      if (is_stuck || call.is_unfinished()) sequences.insert(call.sequence);
    }
  }
  for (const std::uint64_t sequence : sequences) {
    if (party.kind == Party::Kind::kPair && !is_bad_message(party, sequence, is_stuck)) continue;
    std::vector<Camp> camps = camps_at(party, sequence, is_stuck);
    if (camps.size() > 1) return disagreement(party, sequence, std::move(camps));
  }
  return std::nullopt;
}

}  // namespace contprof
