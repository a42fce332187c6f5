#include <frameobject.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <memory>

#include "dump/rank_status/stack_tracker.h"
#include "python/native/describe_interpreter.h"
#include "python/native/events.h"
#include "recorder/ring/layout.h"
#include "recorder/sources/python/code_cache.h"
#include "recorder/sources/python/control_flow.h"

namespace contprof {
namespace {

struct Dialect {
  InterpreterLayout layout;
  Opcodes opcodes;
  std::string stdlib_folder;
};

struct CodePosition {
  Address code;
  std::int64_t position;
};

// Where a thread was at its last step. The code objects may have been freed since.
struct StepSite {
  Address thread_state;
  Address training;  // the code of a framework's function that holds all of its training, or 0
  std::array<CodePosition, 24> frames;  // innermost first, then zeros
};

std::atomic<const Dialect*> known_dialect{nullptr};  // set once and never freed
std::array<Published<StepSite>, kMaxSlots> step_sites;
constinit thread_local Address training_code = 0;

// Visits a thread's frames, innermost first, while `visit` returns true. `read` copies memory.
template <typename Read, typename Visit>
void walk_positions(const InterpreterLayout& layout, Address state, Read read, Visit visit) {
  constexpr int kDeepest = 4096;
  constexpr std::uint8_t kFirstInternal = 3;  // owners from here on run no Python code
  const auto field = [&read]<typename T>(Address at, T value) {
    return read(at, &value, sizeof value) ? value : T{};
  };
  Address frame = field(state + layout.thread_frame, Address{});
  if (frame != 0 && (layout.minor_version == 11 || layout.minor_version == 12)) {
    frame = field(frame + layout.holder_frame, Address{});
  }
  for (int depth = 0; frame != 0 && depth < kDeepest; ++depth) {
    const Address code = field(frame + layout.frame_code, Address{}) & ~Address{7};
    if (layout.minor_version == 10) {
      if (!visit(CodePosition{code, field(frame + layout.frame_position, std::int32_t{})})) return;
    } else if (field(frame + layout.frame_owner, std::uint8_t{}) < kFirstInternal) {
      const Address bytes =
          field(frame + layout.frame_position, Address{}) - code - layout.code_instructions;
      if (!visit(CodePosition{code, static_cast<std::int64_t>(bytes) / 2})) return;
    }
    frame = field(frame + layout.frame_previous, Address{});
  }
}

std::vector<CodePosition> positions_of(const InterpreterLayout& layout, const OwnMemory& memory,
                                       Address state) {
  const auto pages = std::make_unique<PageCache>(memory);
  std::vector<CodePosition> positions;
  walk_positions(
      layout, state,
      [&](Address at, void* to, std::size_t size) {
        return pages->read(at, static_cast<char*>(to), size);
      },
      [&](CodePosition frame) {
        positions.push_back(frame);
        return true;
      });
  return positions;
}

// Steps follow pointers directly, which is safe only if the layout is right.
bool matches_own_frames(const InterpreterLayout& layout) {
  const std::optional<OwnMemory> memory = OwnMemory::open();
  if (!memory) return false;
  PyFrameObject* frame = PyEval_GetFrame();
  Py_XINCREF(frame);
  std::size_t matched = 0;
  const std::vector<CodePosition> positions =
      positions_of(layout, *memory, reinterpret_cast<Address>(PyThreadState_Get()));
  for (; matched < std::min<std::size_t>(2, positions.size()) && frame != nullptr; ++matched) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    Py_DECREF(code);  // the frame keeps it
    if (positions[matched].code != reinterpret_cast<Address>(code)) break;
    PyFrameObject* caller = PyFrame_GetBack(frame);
    Py_DECREF(frame);
    frame = caller;
  }
  Py_XDECREF(frame);
  return matched == 2;
}

// What an object with a length keeps at `offset`. Empty if that is unreadable or absurdly long.
std::string copy_items(const OwnMemory& memory, Address object, std::size_t offset,
                       std::size_t item_bytes) {
  constexpr std::size_t kMostItems = 1 << 17;
  const auto count = memory.read<std::size_t>(object + offsetof(PyVarObject, ob_size));
  std::string bytes(count && *count <= kMostItems ? *count * item_bytes : 0, '\0');
  return memory.read(object + offset, bytes.data(), bytes.size()) ? bytes : "";
}

std::vector<bool> loop_of(const Dialect& dialect, const OwnMemory& memory, CodePosition frame) {
  const auto bytes_at = [&](std::size_t offset) {
    const Address object = memory.read<Address>(frame.code + offset).value_or(0);
    return copy_items(memory, object, dialect.layout.bytes_data, 1);
  };
#if PY_MINOR_VERSION == 10
  return loop_around(frame.position, bytes_at(offsetof(PyCodeObject, co_code)), {},
                     dialect.opcodes);
#else
  return loop_around(frame.position,
                     copy_items(memory, frame.code, dialect.layout.code_instructions, 2),
                     bytes_at(offsetof(PyCodeObject, co_exceptiontable)), dialect.opcodes);
#endif
}

bool is_in_stdlib(const Dialect& dialect, const Code& code) {
  return code.file.starts_with(dialect.stdlib_folder + "/") &&
         code.file.find("-packages/") == std::string::npos;
}

bool is_still_in(const Dialect& dialect, const OwnMemory& memory, Address state, Address code,
                 const std::vector<bool>& loop) {
  const auto is_inside = [&](CodePosition frame) {
    const auto position = static_cast<std::size_t>(frame.position);
    return frame.code == code && position < loop.size() && loop[position];
  };
  // The stack of a thread that is running can change while it is read.
  for (int tries = 0; tries < 3; ++tries) {
    if (std::ranges::any_of(positions_of(dialect.layout, memory, state), is_inside)) return true;
  }
  return false;
}

}  // namespace

PyObject* describe_bytecode(PyObject* /*module*/, PyObject* args) {
  PyObject* table = nullptr;
  const char* stdlib_folder = nullptr;
  if (PyArg_ParseTuple(args, "Sy", &table, &stdlib_folder) == 0) return nullptr;
  return guarded([&] {
    auto dialect = std::make_unique<Dialect>();
    if (known_dialect.load() == nullptr && PyBytes_GET_SIZE(table) == sizeof(Opcodes) &&
        contprof_describe_interpreter(&dialect->layout) == nullptr &&
        matches_own_frames(dialect->layout)) {
      std::memcpy(dialect->opcodes.data(), PyBytes_AS_STRING(table), sizeof(Opcodes));
      dialect->stdlib_folder = stdlib_folder;
      known_dialect.store(dialect.release());
    }
    Py_RETURN_NONE;
  });
}

void note_training_code(PyObject* code) { training_code = reinterpret_cast<Address>(code); }

// An optimizer's step has let go of the GIL. But only a thread itself changes its frames.
void note_step_site(std::uint32_t slot) {
  const Dialect* dialect = known_dialect.load(std::memory_order_acquire);
  if (dialect == nullptr) return;
  StepSite site{reinterpret_cast<Address>(PyGILState_GetThisThreadState()), training_code, {}};
  std::size_t count = 0;
  const auto read_directly = [](Address at, void* to, std::size_t size) {
    std::memcpy(to, reinterpret_cast<const void*>(at), size);  // NOLINT(*-no-int-to-ptr)
    return true;
  };
  if (site.thread_state != 0) {
    walk_positions(dialect->layout, site.thread_state, read_directly, [&](CodePosition frame) {
      site.frames[count++] = frame;
      // Beyond a module's own code lies whatever runs programs: a prompt, or a notebook.
      int flags = 0;
      read_directly(frame.code + offsetof(PyCodeObject, co_flags), &flags, sizeof flags);
      return count < site.frames.size() && (flags & CO_OPTIMIZED) != 0;
    });
  }
  step_sites[slot].try_store(site);
}

// The step's loops are that of the innermost frame that was in one, and its callers', such as the
// one over epochs. A library's loop around the user's code is a server's, which waits for work.
bool is_in_step_loop(std::uint32_t slot) {
  const Dialect* dialect = known_dialect.load(std::memory_order_acquire);
  const std::optional<StepSite> site = step_sites[slot].try_load();
  const std::optional<OwnMemory> memory = OwnMemory::open();
  if (dialect == nullptr || !site || !memory) return false;
  if (std::ranges::count(positions_of(dialect->layout, *memory, site->thread_state), site->training,
                         &CodePosition::code) != 0 &&
      site->training != 0) {
    return true;
  }
  int nearest = INT_MAX;
  CodeCache cache(dialect->layout, *memory);
  std::vector<std::shared_ptr<const Code>> codes;
  for (const CodePosition frame : site->frames) {
    if (frame.code == 0 || !cache.resolve(std::array{frame.code}, codes)) continue;
    const std::vector<bool> loop = loop_of(*dialect, *memory, frame);
    if (loop.empty()) continue;
    // An event loop or a pool of workers is idle whenever it waits.
    if (is_in_stdlib(*dialect, *codes.front())) return false;
    const int distance = distance_from_user(codes.front()->file);
    if (distance > nearest) return false;
    // A generator that takes steps only feeds its caller's loop.
    const int flags = memory->read<int>(frame.code + offsetof(PyCodeObject, co_flags)).value_or(0);
    if ((flags & CO_GENERATOR) == 0) nearest = distance;
    if (is_still_in(*dialect, *memory, site->thread_state, frame.code, loop)) return true;
  }
  return false;
}

}  // namespace contprof
