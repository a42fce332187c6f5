#include "recorder/sources/python/await_reader.h"

#include <algorithm>
#include <cstring>
#include <string_view>

namespace contprof {
namespace {

constexpr std::size_t kLongestChain = 128;
// Each begins with the object that it passes an await on to. Their types are not all exported.
constexpr std::array<std::string_view, 4> kAwaitWrappers{
    "async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable"};

}  // namespace

std::optional<AwaitChain::Link> AwaitReader::link_of(Address object) {
  if (object == 0) return std::nullopt;
  const auto* type = load<const void*>(object + layout_.object_type);
  if (type != layout_.coroutine_type && type != layout_.generator_type &&
      type != layout_.async_generator_type) {
    return std::nullopt;
  }
  const Address place = object + layout_.generator_frame;
  const bool is_inline = layout_.minor_version > 10;
  const Address frame = is_inline ? place : load<Address>(place);
  if (frame == 0) return std::nullopt;
  return AwaitChain::Link{(is_inline ? object : frame) + layout_.generator_state, frame};
}

// The place of what the frame awaits, or 0 if it has too few values.
Address AwaitReader::top_of(Address object, Address frame) {
  const Address place = frame + layout_.frame_values;
  Address bottom = layout_.minor_version == 10 ? load<Address>(place) : place;
  const Address end =
      layout_.minor_version >= 14
          ? load<Address>(frame + layout_.frame_top)
          : bottom + load<std::int32_t>(frame + layout_.frame_top) * sizeof(Address);
  // Only a plain generator can pause with no values. From 3.11 its variables lie below them.
  if (layout_.minor_version > 10 &&
      load<const void*>(object + layout_.object_type) == layout_.generator_type) {
    bottom += load<std::int32_t>(frames_.back().code + layout_.code_variables) * sizeof(Address);
  }
  // From 3.15 an index into the awaited object lies above it.
  const Address depth = (layout_.minor_version >= 15 ? 2 : 1) * sizeof(Address);
  return end >= bottom + depth ? end - depth : 0;
}

Address AwaitReader::unwrap(Address object) {
  for (int depth = 0; depth < 2 && object != 0 && !link_of(object); ++depth) {
    const auto type = load<Address>(object + layout_.object_type);
    const auto name = load<std::array<char, 24>>(load<Address>(type + layout_.type_name));
    const std::string_view text(name.data(), strnlen(name.data(), name.size()));
    if (std::find(kAwaitWrappers.begin(), kAwaitWrappers.end(), text) == kAwaitWrappers.end()) {
      return 0;
    }
    object = load<Address>(object + layout_.object_type + sizeof(Address));
  }
  return object;
}

void AwaitReader::add_places(const AwaitChain::Link& link) {
  places_.push_back({link.state, 1});
  places_.push_back({link.frame + layout_.frame_code, sizeof(Address)});
  places_.push_back({link.frame + layout_.frame_position, sizeof(std::int32_t)});
  if (link.top != 0) places_.push_back({link.top, sizeof(Address)});
}

bool AwaitReader::is_running(const TaskFacts& task) {
  pages_.clear();
  const std::optional<AwaitChain::Link> link = link_of(task.coroutine);
  const OwnMemory& memory = reader_.memory();
  return link && memory.read<std::int8_t>(link->state) == layout_.state_executing &&
         memory.read<Address>(task.weak_reference + layout_.weak_target) == task.task;
}

bool AwaitReader::read(const TaskFacts& task, AwaitChain& chain, PythonStack& stack) {
  pages_.clear();
  frames_.clear();
  chain.links.clear();
  evidence_.assign(reinterpret_cast<const char*>(&task.task), sizeof task.task);
  for (Address object = task.coroutine; chain.links.size() < kLongestChain;) {
    std::optional<AwaitChain::Link> link = link_of(object);
    if (!link) break;
    const auto state = load<std::int8_t>(link->state);
    if (state == layout_.state_executing) return false;
    if (state != layout_.state_yielded && state != layout_.state_awaiting) break;
    RawFrame frame;
    if (!reader_.read_frame(pages_, link->frame, frame) || frame.is_internal) return false;
    frames_.push_back(frame);
    link->top = top_of(object, link->frame);
    chain.links.push_back(*link);

    places_.clear();
    add_places(*link);
    for (const OwnMemory::Place& place : places_) {
      evidence_.append(load<std::array<char, sizeof(Address)>>(place.from).data(), place.size);
    }
    // From 3.14 the low bits are tags.
    object = link->top != 0 ? unwrap(load<Address>(link->top) & ~Address{7}) : 0;
  }
  chain.digest = std::hash<std::string>()(evidence_);
  std::reverse(frames_.begin(), frames_.end());
  stack = {};
  return !frames_.empty() && reader_.name_frames(frames_, stack) && is_unchanged(task, chain);
}

bool AwaitReader::is_unchanged(const TaskFacts& task, const AwaitChain& chain) {
  places_.assign({{task.weak_reference + layout_.weak_target, sizeof(Address)}});
  for (const AwaitChain::Link& link : chain.links) add_places(link);
  return !chain.links.empty() && reader_.memory().gather(places_, evidence_) &&
         std::hash<std::string>()(evidence_) == chain.digest;
}

}  // namespace contprof
