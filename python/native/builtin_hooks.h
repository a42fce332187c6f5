// Hooks inside the interpreter's own functions. Each stays the object that it was, so a name that
// was bound to it earlier is covered too, and it pickles, binds and shows in tracebacks as before.
#pragma once

#include <Python.h>

namespace contprof {

// Both need the GIL, leave no error set, and do nothing the second time.

// signal.signal() and faulthandler: ours go back in front of the new handler at once.
void hook_signal_setters();
// os._exit() and os.exec*(), to tell them from a kill. `at_exit` is called once the recorder has
// stopped, with no arguments.
void hook_exits(PyObject* at_exit);

}  // namespace contprof
