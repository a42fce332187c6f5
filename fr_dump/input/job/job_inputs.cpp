#include "fr_dump/input/job/job_inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "dump/rank_status/digest_builder.h"
#include "fr_dump/input/common/text_reader.h"
#include "fr_dump/input/frd/merged.h"
#include "fr_dump/input/frd/reader.h"
#include "fr_dump/input/job/torch_job.h"
#include "fr_dump/input/logs/logs.h"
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

}  // namespace

void JobInputs::add_dump(const std::string& path) {
  if (const auto members = frd::members_of(path, warnings_); members.front() != path) {
    for (const std::string& member : members) add_dump(member);
    return;
  }
  const RecordingInfo info = frd::read_header(path);
  if (!is_distributed(info)) {
    incidents_without_rank_.push_back(info.trigger.incident);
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
  inputs_.push_back({path, false, digest_of_header(info), read});
}

void JobInputs::add_torch_dump(const std::string& path) {
  torch_dumps_.push_back(flight_recorder::read_dump(path));
}

void JobInputs::add_recording(Recording& process) {
  RankDigest head = digest_of_header(process.info());
  if (!is_distributed(process.info()) || (process.coverage().is_cut && !head.is_of_trace())) return;
  const auto read = [&process] {
    RankDigest digest;
    process.with_source([&digest](StoredSource& source) { digest = read_digest(source); });
    return digest;
  };
  inputs_.push_back({process.path(), false, std::move(head), read});
}

void JobInputs::add_log(const std::string& path) {
  // A log of months can have any number of lines, so only each rank's last few are kept.
  constexpr std::size_t kLinesKept = 32768;
  std::map<std::uint32_t, std::multimap<std::int64_t, RankInput>> by_rank;
  const std::string name = input_name(path);
  std::size_t unreadable = 0;
  std::size_t newer = 0;
  const std::string damage = scan_log(path, [&](std::string_view text) {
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
    kept.emplace(time_ns, RankInput{name, true, std::move(head), read});
    while (kept.size() > std::clamp<std::size_t>(kLinesKept / by_rank.size(), 2, 64))
      kept.erase(kept.begin());
  });
  for (auto& [rank, kept] : by_rank) {
    for (auto& [time_ns, input] : kept) inputs_.push_back(std::move(input));
  }
  if (!damage.empty()) warnings_.push_back(name + ": " + damage);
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

RankSet JobInputs::choose() const {
  RankSet ranks = inputs_.empty() ? ranks_of_torch_dumps(torch_dumps_) : choose_ranks(inputs_);
  const std::size_t unrelated =
      incidents_without_rank_.size() - std::ranges::count(incidents_without_rank_, ranks.incident);
  if (unrelated != 0 && has_ranks()) {
    ranks.notes.push_back("left out: " + counted(unrelated, "dump") + " with no rank");
  }
  if (!inputs_.empty() && !torch_dumps_.empty()) {
    ranks.notes.push_back("left out: " + counted(torch_dumps_.size(), "dump") +
                          " of torch's flight recorder");
  }
  return ranks;
}

RankSet ranks_among(std::span<Recording> recordings) {
  JobInputs job;
  for (Recording& recording : recordings) job.add_recording(recording);
  return job.choose();
}

RankSet ranks_if_several(std::span<Recording> recordings) {
  const auto is_rank = [](const Recording& one) {
    return is_distributed(one.info()) && !one.coverage().is_cut;
  };
  return std::ranges::count_if(recordings, is_rank) > 1 ? ranks_among(recordings) : RankSet();
}

}  // namespace contprof
