#include "fr_dump/analysis/explain/ranks/explain.h"

#include <algorithm>
#include <map>

#include "dump/rank_status/digest_builder.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/input/frd/reader.h"
#include "fr_dump/input/logs/digest_parser.h"
#include "fr_dump/input/logs/log_scanner.h"
#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

RankDigest read_digest(StoredSource& source) {
  DigestBuilder builder;
  source.read(builder);
  RankDigest digest = builder.finish();
  digest.lacks_channels |= !source.warnings().empty();
  return digest;
}

// The causes that a job's ranks can show together.
void explain_job(Testimony& testimony, Explanation& explanation) {
  reopen_unseen_calls(testimony.ranks);
  const std::vector<Party> parties = parties_of(testimony.ranks);
  // Each rank's trace begins and ends when its own profiler does, so it shows no hang.
  if (std::ranges::none_of(testimony.ranks, [](auto& one) { return one.second.is_of_trace(); })) {
    explanation.findings = find_hangs(testimony.ranks, parties, explanation.missing_ranks);
  }
  if (explanation.findings.empty()) explanation.findings = find_stragglers(parties);
  if (!explanation.findings.empty() || parties.empty()) return;
  explanation.verdict = "healthy";
  explanation.summary = "no collective is stuck";
  if (testimony.ranks.size() > 1) explanation.summary += ", and no rank is steadily late";
  if (!explanation.missing_ranks.empty()) {
    explanation.summary +=
        fmt::format(", as far as {} of {} can show", counted(testimony.ranks.size(), "rank"),
                    explanation.world_size);
  }
  if (parties.back().is_from_plugin) return;  // which sees the ends that torch does not
  for (const Party& party : parties) {
    const bool is_unseen =
        party.kind == Party::Kind::kGroup && std::ranges::any_of(party.seats, [](const Seat& seat) {
          return seat.channel != nullptr &&
                 seat.channel->calls.back().state == CollectiveRecord::State::kUnseen;
        });
    if (!is_unseen) continue;
    explanation.verdict = "unexplained";
    explanation.summary = fmt::format(
        "none: no collective is known to be stuck, but the recorder could not see those of group "
        "{} end",
        party.group);
    return;
  }
}

}  // namespace

void Inquiry::add_dump(const std::string& path) {
  if (const auto members = frd::members_of(path, warnings_); members.front() != path) {
    for (const std::string& member : members) add_dump(member);
    return;
  }
  const RecordingInfo info = frd::read_header(path);
  if (!is_distributed(info)) {
    ++dumps_without_rank_;
    return;
  }
  const auto read = [this, path] {
    const auto reader = frd::open_dump(path);
    RankDigest digest = read_digest(*reader);
    for (const std::string& warning : reader->warnings()) {
      const std::string text = fmt::format("{}: {}", path, warning);
      if (std::ranges::count(warnings_, text) == 0) warnings_.push_back(text);
    }
    return digest;
  };
  witnesses_.push_back({path, false, digest_of_header(info), read});
}

void Inquiry::add_process(Process& process) {
  RankDigest head = digest_of_header(process.info());
  if (!is_distributed(process.info()) || (process.extent() && !head.is_of_trace())) return;
  const auto read = [&process] {
    RankDigest digest;
    process.with_source([&digest](StoredSource& source) { digest = read_digest(source); });
    return digest;
  };
  witnesses_.push_back({process.path(), false, std::move(head), read});
}

void Inquiry::add_log(const std::string& path) {
  // A log of months can have any number of lines, so only each rank's last few are kept.
  constexpr std::size_t kLinesKept = 32768;
  std::map<std::uint32_t, std::multimap<std::int64_t, Witness>> by_rank;
  const std::string name = path == "-" ? "stdin" : path;
  std::size_t unreadable = 0;
  std::size_t newer = 0;
  scan_log(path, [&](std::string_view text) {
    ParsedDigest parsed = parse_digest(text);
    if (!parsed.digest) {
      ++(parsed.is_newer ? newer : unreadable);
      return;
    }
    RankDigest& head = *parsed.digest;
    head.channels = {};
    head.busiest = {};
    auto& kept = by_rank[head.place.rank];
    const std::int64_t time_ns = head.end_ns + head.place.clock_offset_ns;
    const auto same = kept.find(time_ns);
    if (same != kept.end() && same->second.head.pid == head.pid) return;
    const auto read = [line = std::string(text.substr(0, parsed.length))] {
      return parse_digest(line).digest.value_or(RankDigest());
    };
    kept.emplace(time_ns, Witness{name, true, std::move(head), read});
    while (kept.size() > std::clamp<std::size_t>(kLinesKept / by_rank.size(), 2, 64))
      kept.erase(kept.begin());
  });
  for (auto& [rank, kept] : by_rank) {
    for (auto& [time_ns, witness] : kept) witnesses_.push_back(std::move(witness));
  }
  if (unreadable != 0) {
    warnings_.push_back(
        fmt::format("{}: left out {} that the log has cut or damaged; a collector must keep lines "
                    "of 4 KiB whole",
                    name, counted(unreadable, "digest")));
  }
  if (newer != 0) {
    warnings_.push_back(fmt::format("{}: left out {} from a newer version; upgrade contprof", name,
                                    counted(newer, "digest")));
  }
}

Explanation Inquiry::explain() {
  Testimony testimony = choose_witnesses(witnesses_);
  Explanation explanation = std::move(testimony.basis);
  explain_job(testimony, explanation);
  if (dumps_without_rank_ != 0 && has_ranks()) {
    explanation.notes.push_back("not " + counted(dumps_without_rank_, "dump") +
                                " of processes that are no rank");
  }
  if (!explanation.findings.empty()) {
    explanation.verdict = explanation.findings.front().verdict;
    explanation.summary = explanation.findings.front().summary;
  } else if (explanation.verdict.empty()) {
    explanation.verdict = "unexplained";
    explanation.summary = "none: no rank here has collectives, or a span that stands out";
  }
  return explanation;
}

}  // namespace contprof
