#pragma once

namespace contprof {

// While it lives, the calling thread allocates from one malloc arena that all of the recorder's
// threads share. glibc would give each its own, and with it 64 MiB of address space. Its only
// setting for that is for the whole process. Under another allocator this does nothing.
//
// It must come before the thread's first allocation, which includes its first thread_local.
class SharedArena {
 public:
  SharedArena();
  SharedArena(const SharedArena&) = delete;
  SharedArena& operator=(const SharedArena&) = delete;
  ~SharedArena();
};

}  // namespace contprof
