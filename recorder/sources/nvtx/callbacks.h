// The functions that NVTX calls in place of its own. They are valid for the process's life.
#pragma once

#include "recorder/sources/nvtx/label.h"

namespace contprof::nvtx {

// Each library that uses NVTX has a copy of it, and each copy asks once. False if it has no
// table for them.
bool install_callbacks(NvtxGetExportTableFunc_t get_export_table);
// The same for one of NVTX's extensions.
void install_extension(void* module_info);

// While off, they only keep count of levels and hand out handles.
void set_recording(bool on);

}  // namespace contprof::nvtx
