#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "python/native/events.h"
#include "python/native/values.h"
#include "recorder/ring/current.h"
#include "recorder/ring/span.h"

namespace contprof {
namespace {

// One object can be entered again before it has been left: by recursion, or by other tasks.
class Entries {
 public:
  void push(const OpenSpan& span) {
    if (first_ || !later_.empty()) {
      later_.push_back({span, PyEval_GetFrame()});
    } else {
      first_ = span;
    }
  }

  // The one that the calling frame entered, as far as that can be told.
  std::optional<OpenSpan> pop() {
    if (later_.empty()) return std::exchange(first_, std::nullopt);
    const void* frame = PyEval_GetFrame();
    auto found = std::find_if(later_.rbegin(), later_.rend(),
                              [frame](const Later& entry) { return entry.frame == frame; });
    if (found == later_.rend() && first_) return std::exchange(first_, std::nullopt);
    if (found == later_.rend()) found = later_.rbegin();
    const OpenSpan span = found->span;
    later_.erase(std::next(found).base());
    return span;
  }

 private:
  struct Later {
    OpenSpan span;
    const void* frame;  // only compared
  };

  std::optional<OpenSpan> first_;  // looking up its frame would slow the common case
  std::vector<Later> later_;
};

struct SpanState {
  std::string name;
  std::string args;
  bool args_cut = false;
  Entries entries;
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
  Call call(args, PyVectorcall_NARGS(count), keywords);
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
  while (const auto span = state.entries.pop()) {
    end_span(*span, state.name, state.args, Category::kSpan, kUnfinished);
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
    state.entries.push(begin_span(state.name, state.args));
    return Py_NewRef(self);
  });
}

PyObject* leave(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  return guarded([&] {
    [[maybe_unused]] const ObjectLock lock(self);
    SpanState& state = state_of(self);
    const std::optional<OpenSpan> span = state.entries.pop();
    if (span && count > 0 && PyType_Check(args[0])) {
      // Only the type: an exception's message can hold a user's data.
      const std::string_view error = reinterpret_cast<PyTypeObject*>(args[0])->tp_name;
      ArgsBuilder extra;
      end_span(*span, state.name, state.args + std::string(extra.add("raised", error).bytes()));
    } else if (span) {
      end_span(*span, state.name, state.args);
    }
    Py_RETURN_NONE;
  });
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
  static std::array<PyMethodDef, 3> methods{{
      {"__enter__", enter, METH_NOARGS, nullptr},
      {"__exit__", as_method(leave), METH_FASTCALL, nullptr},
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
