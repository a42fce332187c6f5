// An InterpreterLayout says where the sampler finds things in one version of CPython. It is plain
// C, because it is filled in from CPython's internal headers, which are not valid C++.
#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers)

// Offsets in bytes, unless they say otherwise.
struct InterpreterLayout {
  int minor_version;

  size_t thread_next;
  size_t thread_serial;
  size_t thread_pthread;
  size_t thread_frame;  // in 3.11 and 3.12, a pointer to the holder of the frame pointer
  size_t holder_frame;
  size_t thread_context;
  size_t thread_exceptions;  // a pointer to the innermost entry of those being handled

  size_t frame_previous;
  size_t frame_code;
  size_t frame_position;  // in 3.10 an index, later a pointer
  size_t frame_owner;     // from 3.11
  size_t frame_values;    // in 3.10, a pointer to them
  size_t frame_variables;
  size_t frame_block_count;  // these three in 3.10
  size_t frame_block_level;  // of the first block
  size_t block_size;
  size_t frame_top;  // a number of values, or from 3.14 a pointer

  // Generators, coroutines and asynchronous generators are laid out alike.
  size_t generator_frame;  // in 3.10, a pointer to it
  size_t generator_state;  // in 3.10, within the frame
  int state_executing;     // values of that
  int state_yielded;
  int state_awaiting;

  size_t object_type;
  size_t type_name;
  size_t weak_target;
  size_t method_self;
  size_t builtin_self;

  size_t handled_value;
  size_t handled_previous;
  size_t exception_traceback;
  size_t traceback_next;
  size_t traceback_frame;
  size_t traceback_position;  // in bytes
  size_t frame_object_data;   // from 3.11, a pointer to the frame proper
  size_t code_name;
  size_t code_file;
  size_t code_line_table;
  size_t code_first_line;
  size_t code_version;       // from 3.12
  size_t code_instructions;  // from 3.11
  size_t code_handlers;      // from 3.11
  size_t code_variables;     // from 3.11

  size_t bytes_data;
  size_t string_hash;
  size_t string_state;
  size_t ascii_data;
  size_t wide_data;

  const void* code_type;
  const void* string_type;
  const void* bytes_type;
  const void* method_type;
  const void* builtin_type;
  const void* generator_type;
  const void* coroutine_type;
  const void* async_generator_type;

  // The GIL's state is somewhere in here. Its place differs between patch releases.
  const void* gil_area;
  size_t gil_area_size;

  void* interpreter;
  void* (*first_thread)(void* interpreter);  // a plain load, which needs no GIL
  void* (*this_thread)(void);  // NOLINT(modernize-redundant-void-arg): its state, or null
};
