#include "fr_dump/model/stack_table.h"

namespace contprof {
namespace {

std::string_view bytes_of_ids(std::span<const StackTable::Id> ids) {
  return {reinterpret_cast<const char*>(ids.data()), ids.size_bytes()};
}

// All entries of such a store are whole ids, so each is aligned.
std::span<const StackTable::Id> ids_in(std::string_view bytes) {
  return {reinterpret_cast<const StackTable::Id*>(bytes.data()),
          bytes.size() / sizeof(StackTable::Id)};
}

}  // namespace

StackTable::Id StackTable::frame_id(const Frame& frame) {
  return frames_.intern(
      bytes_of_ids(std::array{text_id(frame.function), text_id(frame.file), frame.line}));
}

StackTable::Id StackTable::stack_id(std::span<const Id> frames) {
  return stacks_.intern(bytes_of_ids(frames));
}

StackTable::Id StackTable::stack_id(std::span<const Frame> frames, Id like) {
  if (like == 0) like = last_;
  const std::span<const Id> known = frame_ids(like);
  const auto is_same = [this](const Frame& a, Id id) {
    const Frame b = frame(id);
    return a.line == b.line && a.function == b.function && a.file == b.file;
  };
  const auto [rest, unshared] =
      std::mismatch(frames.begin(), frames.end(), known.begin(), known.end(), is_same);
  if (rest == frames.end() && unshared == known.end()) return like;
  ids_.assign(known.begin(), unshared);
  for (const Frame& next : std::span(rest, frames.end())) ids_.push_back(frame_id(next));
  return last_ = stack_id(ids_);
}

Frame StackTable::frame(Id id) const {
  const std::span<const Id> parts = ids_in(frames_[id]);
  return {texts_[parts[0]], texts_[parts[1]], parts[2]};
}

std::span<const StackTable::Id> StackTable::frame_ids(Id stack) const {
  return ids_in(stacks_[stack]);
}

std::vector<Frame> StackTable::frames(Id stack) const {
  std::vector<Frame> all;
  for (const Id id : frame_ids(stack)) all.push_back(frame(id));
  return all;
}

}  // namespace contprof
