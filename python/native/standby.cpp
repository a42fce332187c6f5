#include "python/native/standby.h"

#include <Python.h>

#include <array>
#include <exception>

#include "base/environment.h"
#include "python/native/builtin_hooks.h"
#include "recorder/tool_variables.h"
#include "runtime/options.h"
#include "triggers/signals/dump_signal.h"

namespace contprof {

void stand_by() {
  if (is_disabled() || PyInterpreterState_Get() != PyInterpreterState_Main()) return;
  try {
    // The second is the signal that the job's first process was started with.
    Options options;
    for (const char* variable : {"CONTPROF_DUMP_SIGNAL", "_CONTPROF_JOB_SIGNAL"}) {
      const std::string value(unquoted(variable_text(variable)));
      if (!value.empty()) apply({{"dump_signal", value}}, options);
    }
    stand_by_for_dump_signal(options.dump_signal, variable_text("CONTPROF_JOB"));
    hook_signal_setters();
  } catch (const std::exception&) {
    // start() says what is wrong with the option.
  }
}

}  // namespace contprof

// A second module in the same file, for a Python that does not import contprof. It is empty, and
// loading it does only this.
PyMODINIT_FUNC
PyInit__standby() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  const auto execute = [](PyObject* /*module*/) {
    contprof::stand_by();
    return 0;
  };
  static std::array<PyModuleDef_Slot, 3> slots{{
      {Py_mod_exec, reinterpret_cast<void*>(+execute)},
#ifdef Py_GIL_DISABLED
      {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
  }};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "_standby", nullptr, 0,      nullptr,
                                slots.data(),          nullptr,    nullptr, nullptr};
  return PyModuleDef_Init(&definition);
}
