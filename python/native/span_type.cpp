#include <array>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "python/native/cpython.h"
#include "python/native/events.h"
#include "python/native/tasks.h"
#include "python/native/values.h"
#include "recorder/ring/span.h"

namespace contprof {
namespace {

// In the order in which the keys first came, so the earliest are the last to be cut.
std::string merged_args(std::string_view older, std::string_view newer) {
  ArgsBuilder merged;
  const auto take = [&merged](std::string_view from, std::string_view wanted) {
    for_each_arg(from, [&](std::string_view key, const ArgValue& value) {
      if (key == wanted) merged.add(key, value);
    });
  };
  const auto has = [](std::string_view args, std::string_view wanted) {
    bool found = false;
    for_each_arg(args, [&](std::string_view key, const ArgValue&) { found |= key == wanted; });
    return found;
  };
  for_each_arg(older, [&](std::string_view key, const ArgValue& value) {
    has(newer, key) ? take(newer, key) : void(merged.add(key, value));
  });
  for_each_arg(newer, [&](std::string_view key, const ArgValue& value) {
    if (!has(older, key)) merged.add(key, value);
  });
  return std::string(finished(merged));
}

struct SpanLabel {
  std::string name;
  std::string args;
};

struct SpanEntry {
  OpenSpan span;
  TaskTicket task;
  std::unique_ptr<SpanLabel> label;  // only if it was changed while open
};

// One object can be entered again before it has been left: by recursion, or by other tasks.
class SpanEntries {
 public:
  void push(const OpenSpan& span, const TaskTicket& task) {
    if (!first_ && !has_later()) {
      first_ = {span, task, nullptr};
      return;
    }
    if (!later_) later_ = std::make_unique<Later>();
    const void* frame = PyEval_GetFrame();
    later_->in_order.push_back({{span, task, nullptr}, {}});
    later_->in_order.back().place =
        later_->by_frame.emplace(frame, std::prev(later_->in_order.end()));
  }

  // The one that the calling frame entered, as far as that can be told. Null if none is open.
  SpanEntry* current() {
    if (!has_later()) return first_ ? &*first_ : nullptr;
    const auto [first, end] = later_->by_frame.equal_range(PyEval_GetFrame());
    if (first != end) return &*std::prev(end)->second;
    return first_ ? &*first_ : &later_->in_order.back();
  }

  std::optional<SpanEntry> pop() {
    SpanEntry* entry = current();
    if (entry == nullptr) return std::nullopt;
    if (first_ && entry == &*first_) return std::exchange(first_, std::nullopt);
    const auto place = static_cast<LaterEntry*>(entry)->place;
    SpanEntry taken = std::move(*entry);
    later_->in_order.erase(place->second);
    later_->by_frame.erase(place);
    return taken;
  }

 private:
  struct LaterEntry;
  // Frames are only compared. Those of one frame stay in their order.
  using ByFrame = std::multimap<const void*, std::list<LaterEntry>::iterator>;
  struct LaterEntry : SpanEntry {
    ByFrame::iterator place;
  };
  struct Later {
    std::list<LaterEntry> in_order;
    ByFrame by_frame;
  };

  bool has_later() const { return later_ && !later_->in_order.empty(); }

  std::optional<SpanEntry> first_;  // looking up its frame would slow the common case
  std::unique_ptr<Later> later_;
};

struct SpanState : SpanLabel {
  bool args_cut = false;
  SpanEntries entries;

  const SpanLabel& label_of(const SpanEntry& entry) const {
    if (entry.label) return *entry.label;
    return *this;
  }
};

struct SpanObject {
  PyObject base;
  SpanState state;
};

SpanState& state_of(PyObject* self) { return reinterpret_cast<SpanObject*>(self)->state; }

// Stands in for the GIL where there is none.
class ObjectLock {
 public:
#ifdef Py_GIL_DISABLED
  explicit ObjectLock(PyObject* object) { PyCriticalSection_Begin(&section_, object); }
  ~ObjectLock() { PyCriticalSection_End(&section_); }

 private:
  PyCriticalSection section_;
#else
  explicit ObjectLock(PyObject* /*object*/) {}
#endif
};

PyObject* call_helper(const char* name, PyObject* first, PyObject* second) {
  PyObject* module = PyImport_ImportModule("contprof._decorator");
  if (module == nullptr) return nullptr;
  PyObject* result = PyObject_CallMethod(module, name, "OO", first, second);
  Py_DECREF(module);
  return result;
}

PyObject* construct(PyObject* type, PyObject* const* args, std::size_t count, PyObject* keywords) {
  VectorCall call(args, PyVectorcall_NARGS(count), keywords);
  PyObject* name = call.take(0, "name");
  if (!call.check(1, "span(name, **args)")) return nullptr;
  if (PyFunction_Check(name) && !call.has_other_keywords()) {
    return call_helper("decorate_by_own_name", type, name);
  }
  return guarded([&]() -> PyObject* {
    SpanState state;
    std::string storage;
    state.name = text_of(name, storage);
    if (call.has_other_keywords()) {
      ArgsBuilder builder;
      call.add_other_keywords(builder);
      state.args = builder.bytes();
      state.args_cut = builder.cut();
    }
    auto* self = PyObject_New(SpanObject, reinterpret_cast<PyTypeObject*>(type));
    if (self != nullptr) new (&self->state) SpanState(std::move(state));
    return reinterpret_cast<PyObject*>(self);
  });
}

PyObject* construct_from_tuple(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  return PyVectorcall_Call(reinterpret_cast<PyObject*>(type), args, keywords);
}

void destroy(PyObject* self) {
  SpanState& state = state_of(self);
  // Left open, it would pass for a hang.
  while (const auto entry = state.entries.pop()) {
    const SpanLabel& label = state.label_of(*entry);
    end_span_of_task(entry->task, entry->span, label.name, label.args, kUnfinished);
  }
  state.~SpanState();
  PyTypeObject* type = Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

PyObject* enter(PyObject* self, PyObject* /*unused*/) {
  return guarded([self] {
    [[maybe_unused]] const ObjectLock lock(self);
    SpanState& state = state_of(self);
    if (state.args_cut) count_loss(Loss::kTextCut);
    const OpenSpan span = begin_span_in_task(state.name, state.args);
    state.entries.push(span, join_running_task(span));
    return Py_NewRef(self);
  });
}

PyObject* leave(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  return guarded([&] {
    [[maybe_unused]] const ObjectLock lock(self);
    SpanState& state = state_of(self);
    const std::optional<SpanEntry> entry = state.entries.pop();
    if (!entry) Py_RETURN_NONE;
    advance_task();
    const SpanLabel& label = state.label_of(*entry);
    if (count > 0 && PyType_Check(args[0])) {
      // Only the type: an exception's message can hold a user's data.
      const std::string_view error = reinterpret_cast<PyTypeObject*>(args[0])->tp_name;
      ArgsBuilder extra;
      end_span_of_task(entry->task, entry->span, label.name,
                       label.args + std::string(extra.add("raised", error).bytes()));
    } else {
      end_span_of_task(entry->task, entry->span, label.name, label.args);
    }
    Py_RETURN_NONE;
  });
}

// Changes the use that is open, which leaves other uses of a decorator alone; else the object.
template <typename Change>
PyObject* relabel(PyObject* self, Change change) {
  [[maybe_unused]] const ObjectLock lock(self);
  SpanState& state = state_of(self);
  if (SpanEntry* entry = state.entries.current()) {
    if (!entry->label) entry->label = std::make_unique<SpanLabel>(state);
    change(*entry->label);
    relabel_span(entry->span, entry->label->name, entry->label->args);
  } else {
    change(state);
  }
  Py_RETURN_NONE;
}

PyObject* annotate_span(PyObject* self, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords) {
  const VectorCall call(args, count, keywords);
  if (!call.check(0, "annotate(**args)")) return nullptr;
  return guarded([&] {
    ArgsBuilder added;
    call.add_other_keywords(added);  // can run Python code, so before an entry is picked
    return relabel(
        self, [&](SpanLabel& label) { label.args = merged_args(label.args, finished(added)); });
  });
}

PyObject* rename_span(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  VectorCall call(args, count, keywords);
  PyObject* name = call.take(0, "name");
  if (!call.check(call.has_other_keywords() ? -1 : 1, "rename(name)")) return nullptr;
  return guarded([&] {
    std::string storage;
    const std::string_view text = text_of(name, storage);
    return relabel(self, [text](SpanLabel& label) { label.name = text; });
  });
}

PyObject* note_advance(PyObject* self, PyObject* /*unused*/) {
  [[maybe_unused]] const ObjectLock lock(self);
  if (const SpanEntry* entry = state_of(self).entries.current()) advance_span(entry->span);
  Py_RETURN_NONE;
}

PyObject* backdate(PyObject* self, PyObject* seconds) {
  constexpr double kLongestS = 86'400;
  const double by_s = number_of(seconds).value_or(0);
  [[maybe_unused]] const ObjectLock lock(self);
  const SpanEntry* entry = state_of(self).entries.current();
  if (entry != nullptr && by_s > 0 && by_s < kLongestS)
    backdate_span(entry->span, ticks_from_seconds(by_s));
  Py_RETURN_NONE;
}

PyObject* python_value(const ArgValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return PyBool_FromLong(*flag ? 1 : 0);
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return PyLong_FromLongLong(*whole);
  if (const auto* real = std::get_if<double>(&value)) return PyFloat_FromDouble(*real);
  const auto* text = std::get_if<std::string_view>(&value);
  if (text == nullptr) Py_RETURN_NONE;
  return PyUnicode_DecodeUTF8(text->data(), static_cast<Py_ssize_t>(text->size()), "replace");
}

// A copy has the name and the arguments, and is not open.
PyObject* reduce_span(PyObject* self, PyObject* /*unused*/) {
  const Owned copyreg(PyImport_ImportModule("copyreg"));
  const Owned keywords(copyreg ? PyDict_New() : nullptr);
  [[maybe_unused]] const ObjectLock lock(self);
  const SpanState& state = state_of(self);
  bool is_whole = keywords != nullptr;
  for_each_arg(state.args, [&](std::string_view key, const ArgValue& value) {
    const Owned name(is_whole ? python_value(key) : nullptr);
    const Owned item(name ? python_value(value) : nullptr);
    is_whole = item && PyDict_SetItem(keywords.get(), name.get(), item.get()) == 0;
  });
  if (!is_whole) return nullptr;
  return Py_BuildValue("N(O(N)O)", PyObject_GetAttrString(copyreg.get(), "__newobj_ex__"),
                       Py_TYPE(self), python_value(std::string_view(state.name)), keywords.get());
}

PyObject* decorate(PyObject* self, PyObject* args, PyObject* /*keywords*/) {
  PyObject* function = nullptr;
  if (PyArg_ParseTuple(args, "O:span", &function) == 0) return nullptr;
  return call_helper("decorate", self, function);
}

constexpr const char* kDoc =
    "span(name, **args)\n--\n\n"
    "A named range of time: a context manager, and a decorator of functions, coroutines and "
    "generators.";

}  // namespace

bool add_span_type(PyObject* module) {
  static std::array<PyMethodDef, 8> methods{{
      {"__enter__", enter, METH_NOARGS, nullptr},
      {"__exit__", as_method(leave), METH_FASTCALL, nullptr},
      {"__reduce__", reduce_span, METH_NOARGS, nullptr},
      {"_backdate", backdate, METH_O, nullptr},
      {"annotate", as_method(annotate_span), METH_FASTCALL | METH_KEYWORDS,
       "annotate($self, /, **args)\n--\n\nAdd or replace arguments of the open span."},
      {"rename", as_method(rename_span), METH_FASTCALL | METH_KEYWORDS,
       "rename($self, /, name)\n--\n\nGive the open span another name."},
      {"advance", note_advance, METH_NOARGS,
       "advance($self, /)\n--\n\nTell stall rules that the open span has made progress."},
      {},
  }};
  std::array<PyType_Slot, 6> slots{{
      {Py_tp_new, reinterpret_cast<void*>(construct_from_tuple)},
      {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
      {Py_tp_call, reinterpret_cast<void*>(decorate)},
      {Py_tp_methods, methods.data()},
      {Py_tp_doc, const_cast<char*>(kDoc)},
      {},
  }};
  PyType_Spec spec{"contprof.span", sizeof(SpanObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) return false;
  reinterpret_cast<PyTypeObject*>(type)->tp_vectorcall = construct;
  const bool added = PyModule_AddObjectRef(module, "span", type) == 0;
  Py_DECREF(type);
  return added;
}

}  // namespace contprof
