// Ranks that make different calls under one number, and ranks that have left a call out.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "fr_dump/analysis/explain/ranks/hang_findings.h"
#include "fr_dump/analysis/explain/ranks/pending_collective.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

// Without what may lawfully differ between ranks.
Signature binding_part(const Signature& what, bool is_stuck) {
  // NCCL gathers lists of uneven tensors, so their sizes tell only once all else has failed.
  const bool has_one_size = what.kind.starts_with("all_reduce") || what.kind == "broadcast" ||
                            what.kind.starts_with("reduce") ||
                            (what.kind.starts_with("all_gather") && is_stuck);
  return has_one_size ? what : Signature{what.kind, 0, {}};
}

struct Variant {
  Signature what;
  Signature shared;  // as much of it as is true of every member
  std::vector<const Member*> members;
  bool is_habit = false;  // the group has made this call before
};

// The largest first.
std::vector<Variant> variants_at(const Communicator& comm, std::uint64_t sequence, bool is_stuck) {
  const bool is_stuck_here =
      is_stuck &&
      std::ranges::all_of(comm.members,
                          [&](const Member& member) {
                            return member.digest == nullptr || member.entered() >= sequence;
                          }) &&
      std::ranges::any_of(comm.members, [&](const Member& member) {
        return member.pending() && member.pending()->sequence == sequence;
      });
  std::map<Signature, Variant> by_call;
  for (const Member& member : comm.members) {
    const CollectiveRecord* call = member.call(sequence);
    if (call == nullptr || call->what.kind.empty()) continue;
    Signature what = binding_part(call->what, is_stuck_here);
    // A receive's buffer may be the larger.
    if (comm.kind == Communicator::Kind::kPair) what = {"", call->what.bytes, {}};
    Variant& variant = by_call[what];
    const bool is_alike = variant.members.empty() || variant.shared == call->what;
    variant.shared = is_alike ? call->what : what;
    variant.what = call->what;
    variant.members.push_back(&member);
    variant.is_habit |=
        std::ranges::any_of(member.channel->calls, [&](const CollectiveRecord& before) {
          return before.sequence < sequence && before.what == call->what;
        });
  }
  std::vector<Variant> variants;
  for (auto& [what, variant] : by_call) variants.push_back(std::move(variant));
  std::ranges::stable_sort(variants, std::greater(), [](const Variant& variant) {
    return std::pair(variant.members.size(), variant.is_habit);
  });
  return variants;
}

std::string variant_text(const Variant& variant) {
  return ranks_text(ranks_of(variant.members)) + " called " + signature_text(variant.shared);
}

Finding disagreement(const Communicator& comm, std::uint64_t sequence,
                     std::vector<Variant> variants) {
  constexpr std::size_t kMostVariantsTold = 4;
  const auto skipping = [&](const Variant& variant, const Variant& other) {
    return sign_of_skipping(variant.members, other.what, comm);
  };
  const bool is_tie = variants[0].members.size() == variants[1].members.size();
  if (is_tie && skipping(variants[0], variants[1]) && !skipping(variants[1], variants[0])) {
    std::swap(variants[0], variants[1]);
  }
  const Variant& most = variants[0];
  const Variant& odd = variants[1];
  const std::optional<std::string> skipped = skipping(odd, most);
  const bool can_blame = !is_tie || skipped || most.is_habit != odd.is_habit;

  Finding finding;
  finding.verdict = skipped ? Verdict::kSkipped : Verdict::kMismatch;
  finding.collective = {comm.group, sequence, most.what.kind};
  for (const Variant& variant : variants) {
    for (const Member* member : variant.members) {
      finding.ms = std::max(finding.ms, member->call(sequence)->ms());
      if (&variant != &most || !can_blame) finding.ranks.push_back(member->rank);
    }
    if (finding.evidence.size() < kMostVariantsTold)
      finding.evidence.push_back(variant_text(variant));
  }
  std::sort(finding.ranks.begin(), finding.ranks.end());
  const std::string name = fmt::format("#{} of group {}", sequence, comm.group);
  const char* differs = comm.kind == Communicator::Kind::kGroup && most.what.kind != odd.what.kind
                            ? "kind"
                        : most.what.bytes != odd.what.bytes ? "size"
                                                            : "type";
  if (skipped) {
    finding.summary =
        fmt::format("{} skipped {} {} and went on to {}", ranks_text(ranks_of(odd.members)),
                    most.what.kind, name, signature_text(odd.shared));
    finding.evidence.push_back(*skipped);
  } else {
    finding.summary = fmt::format("a mismatch of {} in {}: {}, but {}", differs, name,
                                  variant_text(odd), variant_text(most));
    if (variants.size() == 2) finding.evidence.clear();
  }
  finding.advice = skipped ? std::string(kSkippedAdvice)
                           : "make every rank of the group issue the same calls in the same order, "
                             "with tensors of one size and type";
  if (!can_blame) {
    finding.evidence.emplace_back("there is no majority to say which is right");
    return finding;
  }
  const Member& culprit = *odd.members.front();
  finding.rank = culprit.rank;
  if (const std::optional<StuckFrame>& stuck = culprit.digest->stuck) {
    finding.where = stuck->at;
    finding.summary +=
        fmt::format("; rank {} {} in {}", culprit.rank,
                    culprit.digest->is_dead() || culprit.digest->is_from_torch ? "was last" : "is",
                    code_text(stuck->at));
  }
  return finding;
}

// Both must be stuck in it, or one has failed: tags let messages overtake one another.
bool is_bad_message(const Communicator& comm, std::uint64_t sequence, bool is_stuck) {
  const CollectiveRecord* sent = comm.members[0].call(sequence);
  const CollectiveRecord* received = comm.members[1].call(sequence);
  if (sent == nullptr || received == nullptr) return false;
  if (!received->is_unfinished()) return false;
  return is_stuck || (comm.members[1].digest->is_dead() && sent->what.bytes > received->what.bytes);
}

}  // namespace

std::optional<std::string> sign_of_skipping(const Member& member, const Signature& expected,
                                            const Communicator& comm) {
  const RankDigest& rank = *member.digest;
  const bool is_omitted = std::ranges::any_of(rank.omitted, [&](const Omission& omission) {
    return omission.group == comm.group && omission.what == expected;
  });
  if (is_omitted) {
    return fmt::format("the last few times, rank {} did call {} at this point", member.rank,
                       expected.kind);
  }
  // Only where all the others are in one step can steps be compared.
  std::set<std::optional<std::uint64_t>> steps;
  for (const Member& other : comm.members) {
    const CollectiveRecord* call = other.pending();
    if (&other != &member && call != nullptr && call->what == expected)
      steps.insert(other.digest->step);
  }
  if (comm.kind != Communicator::Kind::kGroup || steps.size() != 1) return std::nullopt;
  const std::optional<std::uint64_t> step = *steps.begin();
  if (!step || !rank.step || *rank.step != *step + 1) return std::nullopt;
  return fmt::format("rank {} has reached step {}, while the others wait in step {}", member.rank,
                     *rank.step, *step);
}

std::optional<std::string> sign_of_skipping(const std::vector<const Member*>& members,
                                            const Signature& expected, const Communicator& comm) {
  const auto has_skipped = [&](const Member* member) {
    return sign_of_skipping(*member, expected, comm).has_value();
  };
  if (!std::ranges::all_of(members, has_skipped)) return std::nullopt;
  return sign_of_skipping(*members.front(), expected, comm);
}

std::optional<Finding> find_mismatch(const Communicator& comm, bool is_stuck) {
  if (!comm.is_numbered_alike) return std::nullopt;
  std::set<std::uint64_t> sequences;
  for (const Member& member : comm.members) {
    if (member.channel == nullptr) continue;
    for (const CollectiveRecord& call : member.channel->calls) {
      if (is_stuck || call.is_unfinished()) sequences.insert(call.sequence);
    }
  }
  for (const std::uint64_t sequence : sequences) {
    if (comm.kind == Communicator::Kind::kPair && !is_bad_message(comm, sequence, is_stuck))
      continue;
    std::vector<Variant> variants = variants_at(comm, sequence, is_stuck);
    if (variants.size() > 1) return disagreement(comm, sequence, std::move(variants));
  }
  return std::nullopt;
}

}  // namespace contprof::explain
