#include "recorder/ring/collective.h"

#include <bit>

#include "recorder/ring/current.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {
namespace {

std::string_view short_group_name(std::string_view name) { return cut_utf8(name, kMaxGroupName); }

struct PlainValue {
  std::string_view text;
  std::uint64_t number = 0;
};

// Short text or a number from 0, in msgpack, whose library allocates. Anything else ends `bytes`.
PlainValue take_plain_value(std::string_view& bytes) {
  const auto take = [&bytes](std::size_t count) {
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(taken.size());
    return taken;
  };
  const auto take_unsigned = [&take](std::size_t count) {
    std::uint64_t value = 0;
    for (const char byte : take(count)) value = value << 8 | static_cast<std::uint8_t>(byte);
    return value;
  };
  const std::uint64_t tag = take_unsigned(1);
  if (tag < 0x80) return {{}, tag};
  if (tag >= 0xcc && tag <= 0xcf) return {{}, take_unsigned(std::size_t{1} << (tag - 0xcc))};
  if (tag >= 0xa0 && tag <= 0xbf) return {take(tag - 0xa0)};
  if (tag == 0xd9) return {take(take_unsigned(1))};
  bytes = {};
  return {};
}

// An open call of the current ring, for the thread that is ending it.
struct OpenCall {
  Ring* ring = nullptr;
  OpenEntry* entry = nullptr;
  CollectiveCall call;
  std::string_view args;

  explicit OpenCall(const OpenSpan& open) : ring(open.ref ? current_ring() : nullptr) {
    if (ring == nullptr || attached_epoch() != open.epoch) return;
    if (!ring->open().is_open(open.ref)) return;
    entry = &ring->open()[open.ref.index];
    const std::string_view text(entry->text.data(), entry->text.size());
    const std::size_t name_bytes = std::min<std::size_t>(entry->name_bytes.load(), text.size());
    args = text.substr(name_bytes, entry->args_bytes.load(kRelaxed));
    call = parse_collective_args(args);
    call.sequence = entry->number.load(kRelaxed);
    const std::uint32_t name_id = entry->name_id.load(kRelaxed);
    call.kind = name_id != 0 ? name_text(ring->view(), Vocabulary::kLabels, name_id)
                             : text.substr(0, name_bytes);
  }

  // Comes before the entry is freed: a reader looks at entries first, and so misses none.
  GroupRef keep(Outcome outcome) const {
    GroupTable groups(ring->view());
    if (outcome == Outcome::kCompleted) {
      groups.totals().completed.fetch_add(1, kRelaxed);
      if (call.kind.find("reduce") != std::string_view::npos) {
        groups.totals().reductions.fetch_add(1, kRelaxed);
      }
    }
    const Ticks start = entry->start.load(kRelaxed);
    const GroupRef cell = groups.keep(
        std::bit_cast<GroupRef>(entry->key.load(kRelaxed)),
        {start, std::max(now(), start), call.sequence, call.bytes, entry->tid.load(kRelaxed),
         static_cast<std::int32_t>(call.peer), padded<20>(call.kind), padded<16>(call.dtype),
         padded<9>(call.backend), outcome, 0});
    if (!cell) ring->count(Loss::kCollectiveMissed);
    return cell;
  }
};

void end_with(const OpenSpan& open, Outcome outcome) {
  const OpenCall ending(open);
  if (ending.entry == nullptr) return;
  ending.keep(outcome);
  ArgsBuilder args;
  if (outcome == Outcome::kUnknown) add_collective_args(args, ending.call, outcome);
  end_range(*ending.ring, open.ref, {}, args.bytes(),
            kOverlapping | (outcome == Outcome::kFailed ? kFailed : 0));
}

OpenSpan open_entry_for(Writer& writer, const CollectiveCall& call, GroupRef group) {
  ArgsBuilder args;
  add_collective_args(args, call, Outcome::kCompleted);
  const OpenRef ref =
      writer.begin(Category::kCollective, writer.intern(Category::kCollective, call.kind),
                   std::bit_cast<std::uint64_t>(group), args.bytes(), kOverlapping, call.sequence);
  if (!ref) writer.ring().count(Loss::kTooManyOpen);
  return {ref ? attached_epoch() : 0, ref};
}

}  // namespace

OpenSpan begin_collective(const CollectiveCall& call) {
  Writer* writer = current_writer();
  if (writer == nullptr || writer->ring().is_paused()) return {};
  GroupTable groups(writer->ring().view());
  return open_entry_for(*writer, call,
                        groups.find_or_add(short_group_name(call.group), call.counted_from));
}

void end_collective(const OpenSpan& open, bool failed) {
  end_with(open, failed ? Outcome::kFailed : Outcome::kCompleted);
}

void end_collective_unseen(const OpenSpan& open) { end_with(open, Outcome::kUnknown); }

void cancel_collective(const OpenSpan& open) {
  const OpenCall ending(open);
  if (ending.entry != nullptr) ending.ring->open().free(open.ref);
}

ParkedCollective park_collective(const OpenSpan& open) {
  const OpenCall ending(open);
  if (ending.entry == nullptr) return {};
  const ParkedCollective parked{open.epoch, ending.keep(Outcome::kUnknown),
                                ending.entry->start.load(kRelaxed),
                                ending.entry->tid.load(kRelaxed)};
  ending.ring->open().free(open.ref);
  return parked;
}

OpenSpan resume_collective(const CollectiveCall& call, const ParkedCollective& parked) {
  Writer* writer = is_recording() ? current_writer() : nullptr;
  if (writer == nullptr || writer->ring().is_paused()) return {};
  if (attached_epoch() != parked.epoch) return begin_collective(call);
  const OpenSpan open = open_entry_for(*writer, call, parked.cell);
  if (!open.ref) return open;
  OpenEntry& entry = writer->ring().open()[open.ref.index];
  entry.advanced.store(entry.start.load(kRelaxed), kRelaxed);  // the wait begins only now
  entry.tid.store(parked.tid, kRelaxed);
  entry.start.store(parked.start, kRelaxed);
  return open;
}

void end_collective_in_timeout(const OpenSpan& open, std::string_view error) {
  const OpenCall ending(open);
  if (ending.entry == nullptr) return;
  const Ticks start = ending.entry->start.load(kRelaxed);
  const Activity call{.category = Category::kCollective,
                      .flags = kOverlapping | kFailed,
                      .tid = ending.entry->tid.load(kRelaxed),
                      .start = start,
                      .end = now(),
                      .number = ending.call.sequence,
                      .name = std::string(ending.call.kind),
                      .args = std::string(ending.args),
                      .advanced = std::max(start, ending.entry->advanced.load(kRelaxed))};
  end_with(open, Outcome::kFailed);
  if (const auto listener = timeout_listener.load()) listener(call, error);
}

void declare_group(std::string_view name, std::span<const std::uint32_t> ranks,
                   std::uint64_t counted_from) {
  Ring* ring = current_ring();
  if (ring == nullptr) return;
  GroupTable groups(ring->view());
  const GroupRef group = groups.find_or_add(short_group_name(name), counted_from);
  if (!groups.set_ranks(group, ranks)) ring->count(Loss::kCollectiveMissed);
}

void retire_group(std::string_view name) {
  if (const Ring* ring = current_ring()) GroupTable(ring->view()).retire(short_group_name(name));
}

void add_collective_args(ArgsBuilder& args, const CollectiveCall& call, Outcome outcome) {
  args.add("group", short_group_name(call.group));
  args.add("backend", call.backend).add("dtype", call.dtype);
  args.add("bytes", static_cast<std::int64_t>(call.bytes));
  if (call.peer >= 0) args.add("peer", call.peer);
  if (call.counted_from != 0) {
    args.add("counted_from", static_cast<std::int64_t>(call.counted_from));
  }
  if (outcome == Outcome::kUnknown) args.add("completion", std::string_view("unknown"));
}

CollectiveCall parse_collective_args(std::string_view args) {
  CollectiveCall call;
  while (!args.empty()) {
    const std::string_view key = take_plain_value(args).text;
    const PlainValue value = take_plain_value(args);
    if (key == "group") call.group = value.text;
    if (key == "backend") call.backend = value.text;
    if (key == "dtype") call.dtype = value.text;
    if (key == "bytes") call.bytes = value.number;
    if (key == "peer") call.peer = static_cast<std::int64_t>(value.number);
    if (key == "counted_from") call.counted_from = value.number;
  }
  return call;
}

}  // namespace contprof
