#include "fr_dump/analysis/explain/slow_span/op_evidence.h"

#include <algorithm>
#include <utility>

#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/model/wording.h"

namespace contprof::causes {
namespace {

// In all the tensors of "[[8,64],[64]]".
double elements_in(std::string_view shapes) {
  double sum = 0;
  double product = 1;
  double number = -1;
  for (const char c : shapes) {
    if (c >= '0' && c <= '9') {
      number = 10 * std::max(number, 0.0) + (c - '0');
    } else if (number >= 0) {
      product *= std::exchange(number, -1);
      if (c == ']') sum += std::exchange(product, 1);
    }
  }
  return sum;
}

struct Inputs {
  std::string_view op;  // empty if no op has shapes
  std::string_view shapes;
  std::string_view usual;

  bool are_bigger() const {
    return !usual.empty() && elements_in(shapes) > 1.2 * elements_in(usual);
  }
};

// Autograd's nodes have no shapes. The longest op that has stands in for them.
Inputs inputs_of(const Examination& found, std::string_view op) {
  const Range& slow = found.subject.slow;
  std::map<std::string_view, double> with_shapes;
  found.scene->thread(slow.tid).ops.each(slow.time, [&](Period part, const Named& one) {
    if (elements_in(one.label->detail) > 0) with_shapes[one.label->name] += ms_of(part);
  });
  if (with_shapes.empty()) return {};
  if (!with_shapes.contains(op)) op = longest_of(with_shapes);
  const std::string_view shapes =
      longest_of(tally(*found.scene, &Thread::ops, {&slow, 1}, op).ms_by_detail);
  const Tally usual = tally(*found.scene, &Thread::ops, found.subject.peers, op);
  return {op, shapes,
          usual.ms_by_detail.contains(shapes) ? shapes : longest_of(usual.ms_by_detail)};
}

void add_inputs(const Examination& found, const Share& share, std::string_view op,
                std::vector<std::string>& lines) {
  const Inputs inputs = inputs_of(found, op);
  if (inputs.op.empty()) {
    if (op_phrase(found, share, op).starts_with("slower"))
      lines.emplace_back("shapes=True would show whether its inputs were bigger");
    return;
  }
  std::string text =
      fmt::format("the inputs of {} were {}", short_text(inputs.op), short_text(inputs.shapes));
  if (!inputs.usual.empty())
    text += inputs.usual == inputs.shapes ? ", as usual"
                                          : ", against a usual " + short_text(inputs.usual);
  lines.push_back(text);
}

void add_inner_op(const Examination& found, const Share& share, std::vector<std::string>& lines) {
  const Named* inner = nullptr;
  for (const Named& one : found.scene->thread(found.subject.slow.tid).long_ops) {
    if (share.times.ms_within(one.time) < share.ms / 2 ||
        one.label->name == share.blame.label->name)
      continue;
    if (inner == nullptr || ms_of(one.time) < ms_of(inner->time)) inner = &one;
  }
  if (inner == nullptr) return;
  lines.push_back(fmt::format("inside it, {} took {}", short_text(inner->label->name),
                              format_ms(ms_of(inner->time))));
}

struct OpTime {
  double ms = 0;
  const Label* label = nullptr;
};

std::map<std::string_view, OpTime> ops_within(const Examination& found, const Share& share) {
  std::map<std::string_view, OpTime> by_name;
  for (const Stretch& stretch : share.times.items) {
    found.scene->thread(found.subject.slow.tid)
        .ops.each(stretch.time, [&by_name](Period part, const Named& op) {
          OpTime& time = by_name[op.label->name];
          time = {time.ms + ms_of(part), op.label};
        });
  }
  return by_name;
}

}  // namespace

const Label* op_despite_gaps(const Examination& found, const Share& share) {
  const Scene& scene = *found.scene;
  const std::vector<Range>& peers = found.subject.peers;
  const double seen_peers = ranges_outside(scene.op_gaps, peers);
  const bool knows_usual = seen_peers >= 1;
  std::map<std::string_view, OpTime> excess = ops_within(found, share);
  for (const Range& peer : knows_usual ? std::span(peers) : std::span<const Range>()) {
    scene.thread(peer.tid).ops.each(peer.time, [&](Period part, const Named& op) {
      const auto same = excess.find(op.label->name);
      if (same != excess.end()) same->second.ms -= ms_of(part) / seen_peers;
    });
  }
  OpTime most;
  double all_ms = knows_usual ? 0 : -found.subject.usual_ms;
  for (const auto& [name, time] : excess) {
    all_ms += time.ms;
    if (time.ms > most.ms) most = time;
  }
  // Else what was recorded may be the usual ops, and the guilty one have begun in a gap.
  return all_ms >= share.ms / 8 ? most.label : nullptr;
}

std::string op_phrase(const Examination& found, const Share& share, std::string_view op) {
  const Scene& scene = *found.scene;
  std::string name = short_text(op);
  if (ranges_outside(scene.op_gaps, found.subject.peers) < 1) return name;
  const Tally slow = tally(scene, &Thread::ops, {&found.subject.slow, 1}, op);
  const Tally usual = tally(scene, &Thread::ops, found.subject.peers, op);
  std::string more = "more ops, such as " + name + ",";
  if (usual.count == 0 || !scene.has_detail) return slow.count < 4 ? name : more;
  // A gap may hide any number of calls, or none, so only those that were seen are argued from.
  const double by_number = (slow.count - usual.count) * usual.ms / usual.count;
  if (by_number >= (slow.ms - usual.ms) / 3) return more;
  double unseen_ms = 0;
  for (const Stretch& one : share.times.items) unseen_ms += scene.op_gaps.ms_within(one.time);
  if (unseen_ms > share.ms / 2) return name;
  const Inputs inputs = inputs_of(found, op);
  const bool is_bigger =
      inputs.op.empty() ? !found.subject.unlikeness.empty() : inputs.are_bigger();
  return (is_bigger ? "bigger inputs to " : "slower ") + name;
}

void add_op_evidence(const Examination& found, const Share& share,
                     std::vector<std::string>& lines) {
  const Scene& scene = *found.scene;
  if (const Label* op = share.blame.label) {
    const Tally own = tally(scene, &Thread::ops, {&found.subject.slow, 1}, op->name);
    if (own.count > 0) {
      lines.push_back(
          tally_text(found, &Thread::ops, op->name, scene.has_detail ? "call" : "long call"));
    }
    if (own.ms < share.ms / 2 * scene.op_gaps.share_outside(found.subject.slow.time)) {
      lines.push_back("in all, " + tally_text(found, &Thread::ops, "", "op"));
    }
    add_inputs(found, share, op->name, lines);
    add_inner_op(found, share, lines);
  }
  if (share.blame.label == nullptr && meets_op_gaps(found)) {
    lines.emplace_back(
        "where ops were not recorded, the stacks tell them from Python; a larger max_overhead "
        "would name them");
    if (scene.has_detail && !ops_within(found, share).empty())
      lines.push_back("in all, " + tally_text(found, &Thread::ops, "", "op"));
  }
  if (scene.has_detail) return;
  const std::uint64_t needed = scene.info.coverage.buffer_for_window;
  lines.push_back(
      "the short ops of that time are not held; " +
      (needed > scene.info.buffer ? "buffer=" + format_bytes(needed) : "a larger buffer") +
      " would keep them");
}

}  // namespace contprof::causes
