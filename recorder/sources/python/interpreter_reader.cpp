#include "recorder/sources/python/interpreter_reader.h"

#include <algorithm>

#include "base/background.h"
#include "recorder/ring/shared_bytes.h"
#include "recorder/ring/thread_names.h"

namespace contprof {
namespace {

constexpr std::size_t kMaxThreads = 16384;
// Frames with this owner or a later one are the interpreter's own, and run no Python code.
constexpr std::uint8_t kFirstInternalOwner = 3;

// CPython's _gil_runtime_state.
struct GilState {
  std::uint64_t interval_us;
  Address last_holder;
  std::int32_t locked;
  std::uint64_t switches;
  decltype(Gil::waiters) waiters;
  pthread_mutex_t mutex;
  pthread_cond_t handed_over;
  pthread_mutex_t handing_mutex;
};

}  // namespace

bool Gil::contains(Address futex) const { return futex - address < sizeof(GilState); }

InterpreterReader::InterpreterReader(const InterpreterLayout& layout, OwnMemory memory)
    : layout_(layout), memory_(memory), pages_(memory_), code_cache_(layout_, memory_) {}

std::unique_ptr<InterpreterReader> InterpreterReader::fresh_copy() const {
  std::optional<OwnMemory> memory = OwnMemory::open();
  if (!memory) return nullptr;
  auto copy = std::make_unique<InterpreterReader>(layout_, *memory);
  copy->gil_ = gil_;
  copy->tid_in_pthread_ = tid_in_pthread_;
  return copy;
}

std::unique_ptr<InterpreterReader> InterpreterReader::for_fork(pid_t pid) const {
  return std::make_unique<InterpreterReader>(layout_, OwnMemory::of_fork(pid));
}

bool InterpreterReader::locate_gil(Address holder, std::uint64_t switch_interval_us) {
  const auto area = reinterpret_cast<Address>(layout_.gil_area);
  pages_.clear();
  for (Address at = area; at < area + layout_.gil_area_size; at += alignof(GilState)) {
    GilState state{};
    if (!pages_.read(at, reinterpret_cast<char*>(&state), sizeof state)) break;
    if (state.interval_us == switch_interval_us && state.last_holder == holder &&
        state.locked == 1) {
      gil_ = at;
      return true;
    }
  }
  return false;
}

// Python 3.10 knows its threads only by pthread_t, and later ones can keep a stale kernel id
// across a fork. libc's own record has the id, at the one offset that fits two threads.
bool InterpreterReader::locate_thread_ids() {
  constexpr std::size_t kSearched = 1024;
  const auto has_own_id = [this](std::size_t offset) {
    return memory_.read<std::uint32_t>(pthread_self() + offset) == this_thread_id();
  };
  std::vector<std::size_t> offsets;
  BackgroundThread second;
  second.start("contprof-probe", [&](BackgroundThread& /*self*/) {
    for (std::size_t offset = 0; offset < kSearched; offset += sizeof(std::uint32_t)) {
      if (has_own_id(offset)) offsets.push_back(offset);
    }
  });
  second.stop();
  const auto found = std::find_if(offsets.begin(), offsets.end(), has_own_id);
  if (found != offsets.end()) tid_in_pthread_ = *found;
  return found != offsets.end();
}

Gil InterpreterReader::gil() const {
  // It is in the runtime's static memory, so this needs no system call.
  GilState state{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  load_shared(reinterpret_cast<char*>(&state), reinterpret_cast<const char*>(gil_),
              offsetof(GilState, mutex));
  return {gil_, state.locked == 1 ? state.last_holder : 0, state.last_holder, state.switches,
          state.waiters};
}

Address InterpreterReader::first_thread() const {
  return reinterpret_cast<Address>(layout_.first_thread(layout_.interpreter));
}

std::uint64_t InterpreterReader::newest_serial() const {
  return memory_.read<std::uint64_t>(first_thread() + layout_.thread_serial).value_or(0);
}

bool InterpreterReader::read_thread(Address state, ThreadCopy& copy) const {
  const std::size_t size =
      sizeof(Address) + std::max({layout_.thread_next, layout_.thread_serial,
                                  layout_.thread_pthread, layout_.thread_frame});
  return size <= sizeof copy && memory_.read(state, &copy, size);
}

std::optional<std::vector<PythonThread>> InterpreterReader::threads() const {
  std::vector<PythonThread> found;
  ThreadCopy copy;
  for (Address state = first_thread(); state != 0;
       state = copy.field<Address>(layout_.thread_next)) {
    if (found.size() == kMaxThreads || !read_thread(state, copy)) return std::nullopt;
    const auto pthread = copy.field<Address>(layout_.thread_pthread);
    found.push_back({state, copy.field<std::uint64_t>(layout_.thread_serial),
                     memory_.read<std::uint32_t>(pthread + tid_in_pthread_).value_or(0), pthread});
  }
  return found;
}

bool InterpreterReader::read_stack(const PythonThread& thread, PythonStack& stack) {
  stack.frames.clear();
  return read_frames(thread, frames_, stack.cut) && name_frames(frames_, stack);
}

bool InterpreterReader::read_frames(const PythonThread& thread, std::vector<RawFrame>& frames,
                                    bool& cut) {
  frames.clear();
  cut = false;
  ThreadCopy copy;
  // Before 3.12, a new state names the thread that made it until its own thread starts.
  if (!read_thread(thread.state, copy) ||
      copy.field<std::uint64_t>(layout_.thread_serial) != thread.serial ||
      copy.field<Address>(layout_.thread_pthread) != thread.pthread) {
    return true;
  }
  return walk_thread(copy, frames, cut);
}

bool InterpreterReader::read_own_frames(std::vector<RawFrame>& frames) {
  frames.clear();
  const auto state = reinterpret_cast<Address>(layout_.this_thread());
  ThreadCopy copy;
  bool cut = false;
  return state != 0 && read_thread(state, copy) && walk_thread(copy, frames, cut);
}

bool InterpreterReader::walk_thread(const ThreadCopy& copy, std::vector<RawFrame>& frames,
                                    bool& cut) {
  std::optional<Address> top = copy.field<Address>(layout_.thread_frame);
  if ((layout_.minor_version == 11 || layout_.minor_version == 12) && top != 0) {
    top = memory_.read<Address>(*top + layout_.holder_frame);
  }
  return top && walk_frames(*top, frames, cut);
}

bool InterpreterReader::name_frames(std::span<const RawFrame> frames, PythonStack& stack) {
  code_addresses_.clear();
  for (const RawFrame& frame : frames) code_addresses_.push_back(frame.code);
  if (!code_cache_.resolve(code_addresses_, codes_)) return false;
  for (std::size_t i = codes_.size(); i-- > 0;) {
    const Code& code = *codes_[i];
    if (code.file == "__init__" && code.function == "__init__") continue;  // a shim, from 3.13
    // A position outside the code means that the frame was half rewritten.
    const std::int64_t position = frames[i].position;
    if (position < -1 || (code.identity.size != 0 && position >= code.identity.size)) return false;
    if (position != code.last_position) {
      code.last_position = position;
      code.last_line =
          line_of(layout_.minor_version, code.line_table, code.identity.first_line, position);
    }
    stack.frames.push_back({std::move(codes_[i]), code.last_line});
  }
  return true;
}

bool InterpreterReader::read_frame(PageCache& pages, Address address, RawFrame& frame) const {
  StructCopy<128> copy;
  const std::size_t size =
      std::max({layout_.frame_previous + sizeof(Address), layout_.frame_code + sizeof(Address),
                layout_.frame_position + sizeof(Address), layout_.frame_owner + 1});
  if (size > sizeof copy || !pages.read(address, copy.bytes.data(), size)) return false;
  frame.address = address;
  frame.previous = copy.field<Address>(layout_.frame_previous);
  // From 3.14 the low bits are tags.
  frame.code = copy.field<Address>(layout_.frame_code) & ~Address{7};
  if (layout_.minor_version == 10) {
    frame.position = copy.field<std::int32_t>(layout_.frame_position);
  } else {
    const Address bytes =
        copy.field<Address>(layout_.frame_position) - frame.code - layout_.code_instructions;
    frame.position = static_cast<std::int64_t>(bytes) / 2;
    frame.is_internal = copy.field<std::uint8_t>(layout_.frame_owner) >= kFirstInternalOwner;
  }
  return true;
}

bool InterpreterReader::walk_frames(Address address, std::vector<RawFrame>& frames, bool& cut) {
  pages_.clear();
  std::array<Address, 2 * PythonStack::kMaxFrames + 1> visited;  // NOLINT(*-member-init)
  std::size_t steps = 0;
  for (RawFrame frame; address != 0; address = frame.previous) {
    if (frames.size() == PythonStack::kMaxFrames || steps == visited.size()) {
      // Either a deep stack, or stale links that go round in a circle.
      cut = true;
      return std::find(visited.begin(), visited.begin() + steps, address) ==
             visited.begin() + steps;
    }
    visited[steps++] = address;
    if (!read_frame(pages_, address, frame)) return false;
    if (!frame.is_internal) frames.push_back(frame);
  }
  return true;
}

}  // namespace contprof
