// These hooks go inside the interpreter's own functions. Each stays the object that it was, so a
// name that was bound to it earlier is covered too, and it hashes, pickles, binds and shows in
// tracebacks as before. Installing them needs the GIL, leaves no error set, and does nothing the
// second time.
#pragma once

#include <Python.h>

namespace contprof {

// These are in signal.signal() and faulthandler. Our handlers go back in front of a new one at
// once.
void hook_signal_setters();
// This is in the function with which a DataLoader's worker sets its handlers, if torch is loaded.
void hook_loader_worker();
// These are in os._exit() and os.exec*(), to tell them from a kill, in the calls that signal and
// reap other processes, and in those that poll a path. `at_exit` is called once the recorder has
// stopped, with no arguments.
void hook_process_calls(PyObject* at_exit);

}  // namespace contprof
