#include "python/native/values.h"

#include <algorithm>
#include <cmath>

#include "python/native/cpython.h"

namespace contprof {
namespace {

// False unless `value` is of a type that arguments can hold as it is.
bool add_plain(ArgsBuilder& args, std::string_view key, PyObject* value) {
  std::string storage;
  if (PyUnicode_Check(value)) {
    args.add(key, text_of(value, storage));
  } else if (PyBool_Check(value)) {
    args.add(key, value == Py_True);
  } else if (PyLong_Check(value)) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    args.add(key, overflow == 0 ? ArgValue(number) : ArgValue(text_of(value, storage)));
  } else if (PyFloat_Check(value)) {
    args.add(key, PyFloat_AS_DOUBLE(value));
  } else if (value == Py_None) {
    args.add(key, std::monostate());
  } else {
    return false;
  }
  return true;
}

// What stands for a value of any other type. Null if that fails.
Owned stand_in_for(PyObject* value) {
  const Owned module(PyImport_ImportModule("contprof._values"));
  Owned plain(module ? PyObject_CallMethod(module.get(), "plain", "(O)", value) : nullptr);
  if (!plain) drop_own_error();
  return plain;
}

}  // namespace

std::string_view text_of(PyObject* object, std::string& storage) {
  if (PyUnicode_Check(object)) {
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(object, &size)) {
      return {text, static_cast<std::size_t>(size)};
    }
    PyErr_Clear();  // lone surrogates
  }
  // The text of any other object could be a tensor's values.
  const bool is_plain = PyUnicode_Check(object) || PyLong_Check(object) || object == Py_None;
  const Owned shown = is_plain ? Owned(Py_NewRef(object)) : stand_in_for(object);
  if (!shown) return Py_TYPE(object)->tp_name;
  const Owned text(PyObject_Str(shown.get()));
  const Owned bytes(text ? PyUnicode_AsEncodedString(text.get(), "utf-8", "backslashreplace")
                         : nullptr);
  if (!bytes) {
    drop_own_error();
    return Py_TYPE(object)->tp_name;
  }
  return storage.assign(PyBytes_AS_STRING(bytes.get()), PyBytes_GET_SIZE(bytes.get()));
}

std::optional<double> number_of(PyObject* object) {
  const double number = PyFloat_AsDouble(object);
  if (number != -1 || PyErr_Occurred() == nullptr) return number;
  drop_own_error();
  return std::nullopt;
}

void add_arg(ArgsBuilder& args, PyObject* key, PyObject* value) {
  std::string storage;
  const std::string_view name = text_of(key, storage);
  if (add_plain(args, name, value)) return;
  const Owned plain = stand_in_for(value);
  if (!plain || !add_plain(args, name, plain.get())) {
    args.add(name, std::string_view(Py_TYPE(value)->tp_name));
  }
}

PyObject* VectorCall::take(Py_ssize_t position, const char* keyword) {
  if (position < count_) {
    ++taken_;
    return args_[position];
  }
  for (Py_ssize_t i = 0; i < keyword_count(); ++i) {
    if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords_, i), keyword) == 0) {
      ++taken_;
      taken_keywords_[position] = i;
      return args_[count_ + i];
    }
  }
  return nullptr;
}

bool VectorCall::check(Py_ssize_t count, const char* usage) const {
  if (taken_ == count && count_ <= count) return true;
  PyErr_Format(PyExc_TypeError, "wrong arguments; call it as %s", usage);
  return false;
}

bool VectorCall::has_other_keywords() const { return count_ + keyword_count() > taken_; }

void VectorCall::add_other_keywords(ArgsBuilder& args) const {
  for (Py_ssize_t i = 0; i < keyword_count(); ++i) {
    if (std::find(taken_keywords_.begin(), taken_keywords_.end(), i) != taken_keywords_.end())
      continue;
    add_arg(args, PyTuple_GET_ITEM(keywords_, i), args_[count_ + i]);
  }
}

}  // namespace contprof
