#pragma once

namespace contprof {

// Puts the recorder's function in gc.callbacks, unless it is there. Needs the GIL.
void watch_collections();

}  // namespace contprof
