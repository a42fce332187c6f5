#include "recorder/sources/python/frame_inspector.h"

#include <algorithm>

#include "recorder/sources/python/control_flow.h"

namespace contprof {
namespace {

// From 3.14 the low bits of a frame's values are tags.
constexpr Address kUntagged = ~Address{7};

std::vector<OwnedFrame> owned_frames(const PythonStack& stack) {
  std::vector<OwnedFrame> frames;
  for (const PythonFrame& frame : stack.frames)
    frames.push_back({frame.code->function, frame.code->file, frame.line});
  return frames;
}

}  // namespace

std::string FrameInspector::type_name_of(Address object) const {
  const auto type = load<Address>(object + layout_.object_type);
  const auto name = load<std::array<char, 64>>(load<Address>(type + layout_.type_name));
  return {name.data(), strnlen(name.data(), name.size())};
}

Address FrameInspector::self_in(const RawFrame& frame) const {
  return load<Address>(frame.address + layout_.frame_variables) & kUntagged;
}

std::vector<Address> FrameInspector::values_in(const RawFrame& frame, std::size_t from,
                                               std::size_t count) const {
  constexpr std::size_t kMostValues = 32;
  if (count == 0) return {};
  const Address place = frame.address + layout_.frame_values;
  const Address bottom =
      layout_.minor_version == 10
          ? load<Address>(place)
          : place + load<std::int32_t>(frame.code + layout_.code_variables) * sizeof(Address);
  std::vector<Address> objects;
  for (std::size_t i = from; i < from + std::min(count, kMostValues); ++i) {
    Address object = load<Address>(bottom + i * sizeof(Address)) & kUntagged;
    if (object == 0) continue;
    const auto* type = load<const void*>(object + layout_.object_type);
    if (type == layout_.method_type) object = load<Address>(object + layout_.method_self);
    if (type == layout_.builtin_type) object = load<Address>(object + layout_.builtin_self);
    objects.push_back(object);
  }
  return objects;
}

// Values above these may be left over from blocks that have ended.
std::size_t FrameInspector::values_of_blocks(const RawFrame& frame) const {
  if (layout_.minor_version == 10) {
    const auto blocks = load<std::uint32_t>(frame.address + layout_.frame_block_count);
    const Address level = frame.address + layout_.frame_block_level;
    return blocks != 0 ? load<std::uint32_t>(level + (blocks - 1) * layout_.block_size) : 0;
  }
  const auto position = static_cast<std::size_t>(frame.position);
  const auto table = reader_.read_bytes(load<Address>(frame.code + layout_.code_handlers));
  for (const Handler& handler : handlers_in(table.value_or(""))) {
    if (handler.start <= position && position < handler.end) return handler.depth;
  }
  return 0;
}

void FrameInspector::find_awaited_lock(const RawFrame& innermost, Address futex,
                                       InspectedThread& found) const {
  constexpr std::size_t kValuesOfCall = 6;
  for (const Address object : values_in(innermost, values_of_blocks(innermost), kValuesOfCall)) {
    const std::string type = type_name_of(object);
    if (type != "_thread.lock" && type != "_thread.RLock") continue;
    const auto words = load<std::array<Address, 3>>(object + layout_.object_type + sizeof(Address));
    // From 3.13 a waiter sleeps on a semaphore of its own, so the value cannot be checked.
    if (layout_.minor_version < 13 && std::ranges::count(words, futex) == 0) continue;
    found.awaits.push_back(object);
    if (type == "_thread.RLock") found.lock_words.assign(words.begin(), words.end());
    return;
  }
}

InspectedThread FrameInspector::inspect(const PythonThread& thread, Address futex) {
  InspectedThread found;
  found.thread = thread;
  std::vector<RawFrame> frames;
  bool is_cut = false;
  if (!reader_.read_frames(thread, frames, is_cut)) return found;
  std::vector<Address> released;  // by Condition.wait()
  bool is_acquiring = true;
  Address interrupted = 0;  // a lock that the frame before was entering or leaving
  for (const RawFrame& frame : frames) {
    PythonStack one;
    if (!reader_.name_frames({&frame, 1}, one)) break;
    if (one.frames.empty()) continue;
    const OwnedFrame& at = found.stack.emplace_back(owned_frames(one).front());
    const std::string_view name = std::string_view(at.function).substr(at.function.rfind('.') + 1);
    const bool is_threading = at.file.ends_with("/threading.py");
    if (is_threading && name == "_bootstrap_inner") found.own_object = self_in(frame);
    if (is_threading && name == "join") found.joins = self_in(frame);
    if (is_threading && name == "wait") released.push_back(self_in(frame));
    if (found.stack.size() == 1) {
      found.awaits_notice = is_threading && name != "__enter__" && name != "_acquire_restore";
      if (futex != 0 && !found.awaits_notice) find_awaited_lock(frame, futex, found);
    }
    is_acquiring &= name == "__enter__" || name == "acquire" || (is_threading && name == "wait");
    if (is_acquiring && futex != 0 && name != "wait") found.awaits.push_back(self_in(frame));
    if (interrupted != 0) found.holds.push_back({interrupted, at.function});
    interrupted = !is_acquiring && (name == "__enter__" || name == "__exit__") ? self_in(frame) : 0;
    for (const Address object : values_in(frame, 0, values_of_blocks(frame))) {
      if (std::ranges::count(released, object) == 0) found.holds.push_back({object, at.function});
    }
  }
  std::ranges::reverse(found.stack);
  return found;
}

std::optional<HandledException> FrameInspector::handled_by(const PythonThread& thread) {
  constexpr int kMostGenerators = 64;
  Address entry = load<Address>(thread.state + layout_.thread_exceptions);
  Address exception = 0;
  for (int depth = 0; depth < kMostGenerators && entry != 0 && exception == 0; ++depth) {
    exception = load<Address>(entry + layout_.handled_value);
    if (exception != 0 && type_name_of(exception) == "NoneType") exception = 0;
    entry = load<Address>(entry + layout_.handled_previous);
  }
  if (exception == 0) return std::nullopt;
  std::vector<RawFrame> frames;
  for (auto link = load<Address>(exception + layout_.exception_traceback);
       link != 0 && frames.size() < PythonStack::kMaxFrames;
       link = load<Address>(link + layout_.traceback_next)) {
    auto frame = load<Address>(link + layout_.traceback_frame);
    if (layout_.minor_version > 10) frame = load<Address>(frame + layout_.frame_object_data);
    frames.push_back({.code = load<Address>(frame + layout_.frame_code) & kUntagged,
                      .position = load<std::int32_t>(link + layout_.traceback_position) / 2});
  }
  std::ranges::reverse(frames);
  PythonStack stack;
  if (frames.empty() || !reader_.name_frames(frames, stack)) return std::nullopt;
  return HandledException{type_name_of(exception), owned_frames(stack)};
}

}  // namespace contprof
