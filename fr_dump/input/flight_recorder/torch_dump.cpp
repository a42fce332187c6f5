#include "fr_dump/input/flight_recorder/torch_dump.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "dump/dump_folder.h"
#include "dump/rank_status/digest_builder.h"
#include "fr_dump/input/common/pickle.h"
#include "fr_dump/input/common/torch_names.h"
#include "recorder/args.h"

namespace contprof::flight_recorder {
namespace {

using EntryState = CollectiveRecord::State;

constexpr std::string_view kDigits = "0123456789";
constexpr std::size_t kLongestName = 200;
constexpr std::int64_t kLargestNumber = std::int64_t{1} << 61;

// The JSON has some numbers as text.
std::optional<std::int64_t> number_in(const DataValue& value) {
  std::int64_t number = 0;
  if (!read_digits(value.text(), number)) number = value.integer().value_or(-1);
  return number >= 0 && number < kLargestNumber ? std::optional(number) : std::nullopt;
}

std::string name_in(const DataValue& value, std::size_t longest = kLongestName) {
  return valid_utf8(cut_utf8(value.text(), longest));
}

std::optional<std::uint32_t> leading_rank(std::string_view text) {
  std::uint32_t rank = 0;
  const bool is_number = read_digits(text.substr(0, text.find_first_not_of(kDigits)), rank);
  return is_number && rank < kMostRanks ? std::optional(rank) : std::nullopt;
}

// It is the number after "rank", or else the last one. Torch itself appends it to a prefix.
std::uint32_t rank_in_name(std::string_view name) {
  std::optional<std::uint32_t> rank;
  if (const std::size_t word = name.rfind("rank"); word != name.npos) {
    rank =
        leading_rank(name.substr(std::min(name.find_first_not_of("_-.", word + 4), name.size())));
  }
  if (const std::size_t last = name.find_last_of(kDigits); !rank && last != name.npos) {
    rank = leading_rank(name.substr(name.find_last_not_of(kDigits, last) + 1));
  }
  if (!rank) throw BadData("its name has no rank; name it as torch does, such as trace_rank_3");
  return *rank;
}

// They come as text, such as "[0, 4, 8]", in the order of the group's own ranks.
std::vector<std::uint32_t> members_in(std::string_view text) {
  std::vector<std::uint32_t> ranks;
  for (std::size_t at = 0; (at = text.find_first_of(kDigits, at)) != text.npos;) {
    if (const auto rank = leading_rank(text.substr(at))) ranks.push_back(*rank);
    at = text.find_first_not_of(kDigits, at);
  }
  return ranks;
}

// Frames are listed innermost first, and may include those of C++.
std::optional<StuckFrame> caller_of(const DataValue& entry) {
  constexpr std::size_t kLongestPath = 4096;
  std::optional<StuckFrame> best;
  for (const DataValue* frame : entry["frames"].list()) {
    std::string file = name_in((*frame)["filename"], kLongestPath);
    if (!file.ends_with(".py") && !file.starts_with('<')) continue;
    if (best && distance_from_user(file) >= distance_from_user(best->at.file)) continue;
    best.emplace().at = {name_in((*frame)["name"]), std::move(file),
                         static_cast<std::uint32_t>(number_in((*frame)["line"]).value_or(0))};
  }
  return best;
}

struct Entry {
  const DataValue* data = nullptr;
  std::string group;
  Signature what;
  std::uint64_t sequence = 0;  // among its group's collectives, or its sends and receives
  bool is_p2p = false;
  bool is_on_gpu = false;
  std::optional<std::uint32_t> peer;  // as a rank of the group
  Period time;
  EntryState state = EntryState::kOpen;

  bool ends_a_batch() const { return what.kind == "coalesced"; }
};

// Of its first input. Ranks need not agree on their outputs.
void note_size(const DataValue& data, Signature& what) {
  const auto kind = std::ranges::find(kElementKinds, data["input_dtypes"].at(0).text(),
                                      &ElementKind::scalar_type);
  if (kind == kElementKinds.end()) return;
  auto bytes = static_cast<double>(kind->bytes);
  for (const DataValue* size : data["input_sizes"].at(0).list())
    bytes *= size->number().value_or(0);
  what.bytes = bytes > 0 && bytes < 1e18 ? static_cast<std::uint64_t>(bytes) : 0;
  what.dtype = kind->name;
}

Entry entry_in(const DataValue& data) {
  // Such as "nccl:all_reduce", "nccl:send 0->3" or "gloo:recv 1<-?".
  const std::string title = name_in(data["profiling_name"]);
  const std::size_t colon = title.rfind(':');
  Entry entry;
  entry.data = &data;
  entry.group = name_in(data["process_group"].at(0));
  entry.what.kind = collective_kind(std::string_view(title).substr(colon + 1));
  entry.is_p2p = data["is_p2p"].is_true() || entry.what.kind == "send" || entry.what.kind == "recv";
  entry.is_on_gpu = title.substr(0, colon).find("ccl") != title.npos;
  const auto sequence = number_in(data[entry.is_p2p ? "p2p_seq_id" : "collective_seq_id"]);
  if (title.empty() || !sequence) {
    throw BadData(
        "an entry has no profiling_name or no collective_seq_id; give a dump of torch 2.4 or "
        "later");
  }
  entry.sequence = *sequence;
  if (const std::size_t arrow = title.find_last_of("->"); entry.is_p2p && arrow != title.npos) {
    entry.peer = leading_rank(std::string_view(title).substr(arrow + 1));
  }
  if (!entry.is_p2p) note_size(data, entry.what);
  const std::int64_t created_ns = number_in(data["time_created_ns"]).value_or(0);
  const std::int64_t ended_ns = number_in(data["time_discovered_completed_ns"]).value_or(0);
  // Older Gloo retires a call without a state, whether it succeeded or not.
  entry.state = data["state"].text() == "completed" ? EntryState::kDone
                : data["retired"].is_true()         ? EntryState::kUnseen
                                                    : EntryState::kOpen;
  entry.time = {created_ns, std::max(created_ns, entry.state == EntryState::kDone ? ended_ns : 0)};
  return entry;
}

class DumpReader {
 public:
  DumpReader(const DataValue& root, std::uint32_t rank) : root_(root) {
    info_.rank = RankInfo{rank};
  }

  TorchDump read() {
    read_groups();
    for (const DataValue* data : root_["entries"].list()) add_entry(entry_in(*data));
    read_status();
    settle_batches();
    build_digest();
    for (Channel& channel : dump_.digest.channels) complete(channel);
    return std::move(dump_);
  }

 private:
  void read_groups() {
    root_["pg_config"].for_each_pair([this](const DataValue& key, const DataValue& config) {
      const std::string name = name_in(key);
      info_.groups[name] = members_in(config["ranks"].text());
      dump_.groups[name].members = as_runs(info_.groups[name]);
    });
  }

  void add_entry(Entry entry) {
    const DataValue& data = *entry.data;
    TorchDump::Group& group = dump_.groups[entry.group];
    group.is_default |= data["process_group"].at(1).text() == "default_pg";
    if (entry.is_p2p) group.collectives = number_in(data["collective_seq_id"]).value_or(0);
    if (const auto id = number_in(data["pg_id"])) names_by_id_[*id] = entry.group;
    const std::vector<std::uint32_t>& members = info_.groups[entry.group];
    const std::uint32_t rank = info_.rank->rank;
    const bool is_new = last_entries_.insert_or_assign(entry.group, entries_.size()).second;
    if (is_new && !members.empty() && std::ranges::count(members, rank) == 0) {
      throw BadData(fmt::format(
          "its name says rank {}, which is not in its group {}; name it after its rank in the job",
          rank, printable(entry.group)));
    }
    if (entry.peer && *entry.peer < members.size()) entry.peer = members[*entry.peer];
    info_.end_ns = std::max(info_.end_ns, entry.time.end_ns);
    entries_.push_back(std::move(entry));
  }

  // pg_status goes by an id that each rank counts for itself, and only entries pair that with a
  // name. But ids and names both rise as groups are made, so the two lists are in one order.
  void name_idle_groups(const std::map<std::int64_t, const DataValue*>& status) {
    std::map<std::uint64_t, std::string> in_order;
    for (const auto& [name, group] : dump_.groups) {
      std::uint64_t number = 0;
      if (!read_digits(name, number)) return;
      in_order[number] = name;
    }
    std::vector<std::string> names;
    for (auto& [number, name] : in_order) names.push_back(std::move(name));
    // Some versions list only the groups that have made calls, and others all that have an id.
    const bool lists_all = names.size() != status.size();
    std::map<std::int64_t, std::string> guessed;
    for (const auto& [id, counts] : status) {
      const std::size_t place = lists_all ? id : guessed.size();
      if (place >= names.size()) return;
      const auto known = names_by_id_.find(id);
      if (known != names_by_id_.end() && known->second != names[place]) return;
      guessed[id] = names[place];
    }
    names_by_id_.merge(guessed);
  }

  void read_status() {
    std::map<std::int64_t, const DataValue*> status;
    root_["pg_status"].for_each_pair([&status](const DataValue& key, const DataValue& counts) {
      if (const auto id = number_in(key)) status[*id] = &counts;
    });
    name_idle_groups(status);
    for (const auto& [id, name] : names_by_id_) {
      if (!status.contains(id)) continue;
      TorchDump::Group& group = dump_.groups[name];
      group.enqueued = number_in((*status[id])["last_enqueued_collective"]);
      group.completed = number_in((*status[id])["last_completed_collective"]);
      const auto last = last_entries_.find(name);
      if (!group.enqueued || last == last_entries_.end() || entries_[last->second].is_p2p) continue;
      const auto offset =
          static_cast<std::int64_t>(entries_[last->second].sequence) - *group.enqueued;
      if (offset == 0 || offset == 1) group.offset = offset;
    }
  }

  // NCCL's batched calls share a number and stay "scheduled" for good. The entry that ends the
  // batch has their state, and a dump of only unfinished calls leaves it out once it has completed.
  void settle_batches() {
    std::map<std::tuple<std::string, bool, std::uint64_t>, const Entry*> last_of_batch;
    std::set<std::string> batching_groups;
    for (const Entry& entry : entries_) {
      const bool is_first =
          last_of_batch.insert_or_assign({entry.group, entry.is_p2p, entry.sequence}, &entry)
              .second;
      if (!is_first) batching_groups.insert(entry.group);
    }
    for (Entry& entry : entries_) {
      if (entry.state != EntryState::kOpen || !entry.is_on_gpu) continue;
      const Entry& last = *last_of_batch[{entry.group, entry.is_p2p, entry.sequence}];
      const TorchDump::Group& group = dump_.groups[entry.group];
      const bool is_idle = group.completed && group.completed == group.enqueued;
      const bool is_passed = batching_groups.contains(entry.group) &&
                             group.completed >= static_cast<std::int64_t>(entry.sequence);
      if (last.ends_a_batch()) {
        entry.state = last.state;
      } else if (is_idle || is_passed) {
        entry.state = EntryState::kDone;
      }
    }
  }

  void build_digest() {
    DigestBuilder builder;
    builder.begin(info_);
    builder.section(Section::kCollectives);
    for (const Entry& entry : entries_) {
      if (entry.is_p2p && entry.what.kind != "send" && entry.what.kind != "recv") continue;
      ArgsBuilder args;
      args.add("group", std::string_view(entry.group));
      args.add("bytes", static_cast<std::int64_t>(entry.what.bytes));
      args.add("dtype", std::string_view(entry.what.dtype));
      if (entry.peer) args.add("peer", std::int64_t{*entry.peer});
      if (entry.state == EntryState::kUnseen) args.add("completion", std::string_view("unknown"));
      const Flags flags = entry.state == EntryState::kOpen ? kUnfinished : 0;
      builder.event({Category::kCollective,
                     flags,
                     0,
                     entry.time.begin_ns,
                     entry.time.end_ns,
                     entry.sequence,
                     entry.what.kind,
                     args.bytes(),
                     {}});
    }
    dump_.digest = builder.finish();
    dump_.digest.is_from_torch = true;
    const auto open = std::ranges::find(entries_, EntryState::kOpen, &Entry::state);
    if (entries_.empty()) return;
    dump_.digest.stuck = caller_of(*(open != entries_.end() ? *open : entries_.back()).data);
  }

  void complete(Channel& channel) {
    const auto last = last_entries_.find(channel.group);
    channel.is_on_gpu = last != last_entries_.end() && entries_[last->second].is_on_gpu;
    // Torch's watchdog looks for the ends of such calls only every 100 ms.
    if (channel.is_on_gpu) channel.waits.clear();
    for (const CollectiveRecord& call : channel.calls) {
      if (call.state == EntryState::kDone) channel.finished = call.sequence;
    }
    const TorchDump::Group& group = dump_.groups[channel.group];
    const CollectiveRecord* pending = channel.pending();
    if (pending == nullptr || !group.completed || !group.offset) return;
    const auto completed = static_cast<std::uint64_t>(*group.completed + *group.offset);
    if (completed < pending->sequence) channel.finished = std::max(channel.finished, completed);
  }

  const DataValue& root_;
  RecordingInfo info_;
  TorchDump dump_;
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> last_entries_;  // by group
  std::map<std::int64_t, std::string> names_by_id_;
};

}  // namespace

bool is_head_of_dump(std::string_view text) {
  const auto has = [text](std::string_view word) { return text.find(word) != text.npos; };
  if (begins_like_a_pickle(text)) return has("pg_config") || has("profiling_name");
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != text.npos && text[first] == '{' &&
         (has("\"pg_status\"") || (has("\"entries\"") && has("\"profiling_name\"")));
}

TorchDump read_dump(const std::string& name, ReadBytes read, const DataLimits& limits) {
  try {
    const DataTree tree = read_data(std::move(read), limits);
    if (tree.root()["pg_config"].is_none() && tree.root()["entries"].is_none()) {
      throw BadData(
          "it has no pg_config and no entries; give the files that TORCH_FR_DUMP_TEMP_FILE names");
    }
    TorchDump dump = DumpReader(tree.root(), rank_in_name(base_name(name))).read();
    dump.file = name;
    return dump;
  } catch (const BadData& error) {
    throw BadData(
        fmt::format("cannot read {} as a dump of torch's flight recorder: {}", name, error.what()));
  }
}

TorchDump read_dump(const std::string& path) {
  return read_dump(input_name(path), open_input(path), {});
}

}  // namespace contprof::flight_recorder
