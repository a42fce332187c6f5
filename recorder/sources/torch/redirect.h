// These redirect the calls that another library makes to a function that it imports.
#pragma once

#include <atomic>

namespace contprof::torch {

// Sends the calls that a loaded library makes to `symbol` to `replacement`, for good, by changing
// its table of imports. `original` is set first, and once it is set nothing more is done. False if
// the library is not loaded, or does not call that function through the table.
bool redirect_calls(const char* library, const char* symbol, void* replacement,
                    std::atomic<void*>& original);

// Undoes redirect_calls().
void restore_calls(const char* library, const char* symbol, std::atomic<void*>& original);

}  // namespace contprof::torch
