// Takes the sampler's offsets from the headers of the CPython that this module is built for.
#include <patchlevel.h>
#include <pyconfig.h>

#if PY_MINOR_VERSION > 15 || defined(Py_GIL_DISABLED) || defined(PYPY_VERSION)

#include "python/native/describe_interpreter.h"

const char* contprof_describe_interpreter(struct InterpreterLayout* layout) {
  (void)layout;
  return "contprof can read only CPython 3.10 to 3.15, built with the GIL";
}

#else

#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <frameobject.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include "python/native/describe_interpreter.h"

#if PY_MINOR_VERSION < 12
extern char _PyRuntime[];  // NOLINT(bugprone-reserved-identifier)
#endif

static void* first_thread(void* interpreter) { return PyInterpreterState_ThreadHead(interpreter); }

static void* this_thread(void) { return PyGILState_GetThisThreadState(); }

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

static void describe_generators(struct InterpreterLayout* layout) {
  layout->generator_type = &PyGen_Type;
  layout->coroutine_type = &PyCoro_Type;
  layout->async_generator_type = &PyAsyncGen_Type;
  layout->state_executing = FRAME_EXECUTING;
  layout->state_yielded = FRAME_SUSPENDED;
#if PY_MINOR_VERSION >= 13
  layout->state_awaiting = FRAME_SUSPENDED_YIELD_FROM;
#else
  layout->state_awaiting = FRAME_SUSPENDED;
#endif
#if PY_MINOR_VERSION == 10
  layout->generator_frame = offsetof(PyGenObject, gi_frame);
  layout->generator_state = offsetof(PyFrameObject, f_state);
  layout->frame_values = offsetof(PyFrameObject, f_valuestack);
  layout->frame_top = offsetof(PyFrameObject, f_stackdepth);
#else
  layout->generator_frame = offsetof(PyGenObject, gi_iframe);
  layout->generator_state = offsetof(PyGenObject, gi_frame_state);
  layout->frame_values = offsetof(_PyInterpreterFrame, localsplus);
  layout->code_variables = offsetof(PyCodeObject, co_nlocalsplus);
#if PY_MINOR_VERSION >= 14
  layout->frame_top = offsetof(_PyInterpreterFrame, stackpointer);
#else
  layout->frame_top = offsetof(_PyInterpreterFrame, stacktop);
#endif
#endif
}

// These are for finding locks' holders, and exceptions that are being handled.
static void describe_blocks(struct InterpreterLayout* layout) {
  layout->thread_exceptions = offsetof(PyThreadState, exc_info);
  layout->handled_value = offsetof(_PyErr_StackItem, exc_value);
  layout->handled_previous = offsetof(_PyErr_StackItem, previous_item);
  layout->exception_traceback = offsetof(PyBaseExceptionObject, traceback);
  layout->traceback_next = offsetof(PyTracebackObject, tb_next);
  layout->traceback_frame = offsetof(PyTracebackObject, tb_frame);
  layout->traceback_position = offsetof(PyTracebackObject, tb_lasti);
  layout->method_self = offsetof(PyMethodObject, im_self);
  layout->builtin_self = offsetof(PyCFunctionObject, m_self);
  layout->method_type = &PyMethod_Type;
  layout->builtin_type = &PyCFunction_Type;
#if PY_MINOR_VERSION == 10
  layout->frame_variables = offsetof(PyFrameObject, f_localsplus);
  layout->frame_block_count = offsetof(PyFrameObject, f_iblock);
  layout->frame_block_level = offsetof(PyFrameObject, f_blockstack[0].b_level);
  layout->block_size = sizeof(PyTryBlock);
#else
  layout->frame_variables = offsetof(_PyInterpreterFrame, localsplus);
  layout->frame_object_data = offsetof(PyFrameObject, f_frame);
  layout->code_handlers = offsetof(PyCodeObject, co_exceptiontable);
#endif
}

const char* contprof_describe_interpreter(struct InterpreterLayout* layout) {
  *layout = (struct InterpreterLayout){
      .minor_version = PY_MINOR_VERSION,
      .thread_next = offsetof(PyThreadState, next),
      .thread_serial = offsetof(PyThreadState, id),
      .thread_pthread = offsetof(PyThreadState, thread_id),
      .thread_context = offsetof(PyThreadState, context),
      .object_type = offsetof(PyObject, ob_type),
      .type_name = offsetof(PyTypeObject, tp_name),
      .weak_target = offsetof(PyWeakReference, wr_object),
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
      .this_thread = this_thread,
  };
  describe_frames(layout);
  describe_generators(layout);
  describe_blocks(layout);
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
