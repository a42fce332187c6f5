#include <Python.h>

#include "python/native/cpython.h"
#include "python/native/parts.h"
#include "recorder/sources/gc/gc_source.h"

namespace contprof {
namespace {

PyObject* on_collection(PyObject* /*token*/, PyObject* const* args, Py_ssize_t count) {
  if (count != 2 || !PyUnicode_Check(args[0]) || !PyDict_Check(args[1])) Py_RETURN_NONE;
  static PyObject* const kGeneration = PyUnicode_InternFromString("generation");
  static PyObject* const kCollected = PyUnicode_InternFromString("collected");
  const auto field = [info = args[1]](PyObject* key) -> std::int64_t {
    PyObject* value = key != nullptr ? PyDict_GetItem(info, key) : nullptr;
    int overflow = 0;
    if (value == nullptr || !PyLong_Check(value)) return 0;
    return PyLong_AsLongLongAndOverflow(value, &overflow);
  };
  if (PyUnicode_CompareWithASCIIString(args[0], "start") == 0) {
    GcSource::instance().begin_collection(field(kGeneration));
  } else {
    GcSource::end_collection(field(kCollected));
  }
  Py_RETURN_NONE;
}

// Only the list holds the function, and only the function its token. So the token's end says
// that the program has emptied the list.
void on_gc_callback_dropped(PyObject* /*token*/) {
  static Ticks restored_at = -kNever;
  GcSource& source = GcSource::instance();
  source.set_callback(GcSource::Callback::kRemoved);
  // Not again and again: the program may be waiting for the list to stay empty.
  if (!source.is_started() || Py_IsInitialized() == 0 || now() - restored_at < kTicksPerSecond) {
    return;
  }
  restored_at = now();
  const auto restore = [](void* /*unused*/) {
    watch_collections();
    return 0;
  };
  Py_AddPendingCall(restore, nullptr);
}

bool add_gc_callback(PyObject* callbacks) {
  static PyMethodDef definition{"contprof_on_collection", as_method(on_collection), METH_FASTCALL,
                                nullptr};
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(callbacks); ++i) {
    PyObject* item = PyList_GET_ITEM(callbacks, i);
    if (PyCFunction_Check(item) && PyCFunction_GET_FUNCTION(item) == definition.ml_meth) {
      return true;
    }
  }
  PyObject* token = PyCapsule_New(&definition, nullptr, on_gc_callback_dropped);
  PyObject* function = token != nullptr ? PyCFunction_New(&definition, token) : nullptr;
  const bool added = function != nullptr && PyList_Append(callbacks, function) == 0;
  Py_XDECREF(function);
  Py_XDECREF(token);
  return added;
}

}  // namespace

void watch_collections() {
  // Kept, since a second lookup could run Python code, or find a list that the collector ignores.
  static PyObject* callbacks = nullptr;
  if (callbacks == nullptr) {
    PyObject* module = PyImport_ImportModule("gc");
    callbacks = module != nullptr ? PyObject_GetAttrString(module, "callbacks") : nullptr;
    Py_XDECREF(module);
  }
  if (callbacks != nullptr && PyList_Check(callbacks) && add_gc_callback(callbacks)) {
    GcSource::instance().set_callback(GcSource::Callback::kInstalled);
  }
  PyErr_Clear();
}

}  // namespace contprof
