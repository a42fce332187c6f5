// These turn Python values into what the ring stores. No value makes these fail, since a program
// must not fail only because the recorder is on. They can run Python code, and so throw
// Interrupted.
#pragma once

#include <Python.h>

#include <optional>
#include <string>
#include <string_view>

#include "recorder/args.h"

namespace contprof {

// `object` as UTF-8, by the rules for arguments. It lasts as long as it and `storage` both do.
std::string_view text_of(PyObject* object, std::string& storage);
std::optional<double> number_of(PyObject* object);
void add_arg(ArgsBuilder& args, PyObject* key, PyObject* value);

// A vectorcall's arguments.
class VectorCall {
 public:
  VectorCall(PyObject* const* args, Py_ssize_t count, PyObject* keywords)
      : args_(args), count_(count), keywords_(keywords) {}

  // Borrowed. Null if it was given neither at `position` nor as `keyword`.
  PyObject* take(Py_ssize_t position, const char* keyword);
  // False, with a TypeError that shows `usage`, unless exactly `count` arguments were taken
  // and no positional one is left.
  bool check(Py_ssize_t count, const char* usage) const;
  bool has_other_keywords() const;
  void add_other_keywords(ArgsBuilder& args) const;

 private:
  Py_ssize_t keyword_count() const {
    return keywords_ != nullptr ? PyTuple_GET_SIZE(keywords_) : 0;
  }

  PyObject* const* args_;
  Py_ssize_t count_;
  PyObject* keywords_;
  Py_ssize_t taken_ = 0;
  std::array<Py_ssize_t, 2> taken_keywords_{-1, -1};
};

}  // namespace contprof
