// Preloaded by the stream's tests, which set the two variables through ctypes.
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { kHealthy, kStuck, kFull };
atomic_int disk = kHealthy;
atomic_int clock_step_s = 0;

ssize_t write(int file, const void* bytes, size_t count) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  if (file > STDERR_FILENO && strcmp(thread, "contprof-stream") == 0) {
    while (disk == kStuck) usleep(1000);
    if (disk == kFull) {
      if (count > 64) return syscall(SYS_write, file, bytes, count - 32);  // part of a frame fits
      errno = ENOSPC;
      return -1;
    }
  }
  return syscall(SYS_write, file, bytes, count);
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  const long result = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += clock_step_s;
  return (int)result;
}
