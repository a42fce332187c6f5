// These turn the addresses of a native stack into the names of functions.
#pragma once

#include <map>
#include <string>

#include "recorder/sources/native_stacks/module.h"
#include "recorder/sources/native_stacks/stacks.h"

namespace contprof::native_stacks {

// Fills in the frame for each address. Symbol tables stream through a small buffer, once each,
// since libtorch's alone would take tens of megabytes.
void name_frames(Modules& modules, std::map<Word, NativeFrame>& frames);

// Demangled. A long name loses its innermost template and function arguments first.
std::string readable_symbol(const std::string& symbol);

}  // namespace contprof::native_stacks
