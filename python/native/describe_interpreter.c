// Takes the sampler's offsets from the headers of the CPython that this module is built for.
#include <patchlevel.h>
#include <pyconfig.h>

#if PY_MINOR_VERSION > 14 || defined(Py_GIL_DISABLED) || defined(PYPY_VERSION)

#include "python/native/describe_interpreter.h"

const char* contprof_describe_interpreter(struct InterpreterLayout* layout) {
  (void)layout;
  return "contprof can read only CPython 3.10 to 3.14, built with the GIL";
}

#else

#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <frameobject.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include "python/native/describe_interpreter.h"

#if PY_MINOR_VERSION < 12
extern char _PyRuntime[];  // NOLINT(bugprone-reserved-identifier)
#endif

static void* first_thread(void* interpreter) { return PyInterpreterState_ThreadHead(interpreter); }

static void describe_frames(struct InterpreterLayout* layout) {
#if PY_MINOR_VERSION == 10
  layout->thread_frame = offsetof(PyThreadState, frame);
  layout->frame_previous = offsetof(PyFrameObject, f_back);
  layout->frame_code = offsetof(PyFrameObject, f_code);
  layout->frame_position = offsetof(PyFrameObject, f_lasti);
  layout->code_name = offsetof(PyCodeObject, co_name);
#else
#if PY_MINOR_VERSION <= 12
  layout->thread_frame = offsetof(PyThreadState, cframe);
  layout->holder_frame = offsetof(_PyCFrame, current_frame);
  layout->frame_code = offsetof(_PyInterpreterFrame, f_code);
  layout->frame_position = offsetof(_PyInterpreterFrame, prev_instr);
#else
  layout->thread_frame = offsetof(PyThreadState, current_frame);
  layout->frame_code = offsetof(_PyInterpreterFrame, f_executable);
  layout->frame_position = offsetof(_PyInterpreterFrame, instr_ptr);
#endif
  layout->frame_previous = offsetof(_PyInterpreterFrame, previous);
  layout->frame_owner = offsetof(_PyInterpreterFrame, owner);
  layout->code_name = offsetof(PyCodeObject, co_qualname);
  layout->code_instructions = offsetof(PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION >= 12
  layout->code_version = offsetof(PyCodeObject, co_version);
#endif
}

const char* contprof_describe_interpreter(struct InterpreterLayout* layout) {
  *layout = (struct InterpreterLayout){
      .minor_version = PY_MINOR_VERSION,
      .thread_next = offsetof(PyThreadState, next),
      .thread_serial = offsetof(PyThreadState, id),
      .thread_pthread = offsetof(PyThreadState, thread_id),
      .object_type = offsetof(PyObject, ob_type),
      .code_file = offsetof(PyCodeObject, co_filename),
      .code_line_table = offsetof(PyCodeObject, co_linetable),
      .code_first_line = offsetof(PyCodeObject, co_firstlineno),
      .bytes_data = offsetof(PyBytesObject, ob_sval),
      .string_hash = offsetof(PyASCIIObject, hash),
      .string_state = offsetof(PyASCIIObject, state),
      .ascii_data = sizeof(PyASCIIObject),
      .wide_data = sizeof(PyCompactUnicodeObject),
      .code_type = &PyCode_Type,
      .string_type = &PyUnicode_Type,
      .bytes_type = &PyBytes_Type,
      .interpreter = PyInterpreterState_Get(),
      .first_thread = first_thread,
  };
  describe_frames(layout);
#if PY_MINOR_VERSION < 12
  layout->gil_area = _PyRuntime;
  layout->gil_area_size = 4096;
#else
  layout->gil_area = layout->interpreter;
  layout->gil_area_size = (size_t)512 << 10;
#endif
  // Another could be freed while the sampler reads its list of threads.
  return layout->interpreter == PyInterpreterState_Main() ? NULL : "this is a subinterpreter";
}

#endif
