// The real recorder, with a way to add a trace's ranges at their own times. For replay.py.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>

#include "contprof/contprof.h"
#include "recorder/ring/current.h"

#pragma GCC visibility push(default)
extern "C" {

// Options come from the environment.
bool replay_start() {
  try {
    contprof::start();
    return true;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return false;
  }
}

// A dump holds nothing from before its ring was made, so the ring has to be as old as the trace.
void replay_backdate(std::int64_t ns) {
  contprof::ClockSync& made = contprof::current_ring()->view().header().first_sync;
  const contprof::Ticks ticks = std::max<contprof::Ticks>(made.ticks - ns / contprof::kTickNs, 0);
  made.ticks -= ticks;
  made.monotonic_ns -= ticks * contprof::kTickNs;
  made.wall_ns -= ticks * contprof::kTickNs;
}

void replay_range(bool is_op, const char* name, std::uint32_t thread, std::int64_t start_ns,
                  std::int64_t end_ns, bool nests) {
  using contprof::Category;
  contprof::Writer* writer = contprof::current_writer();
  if (writer == nullptr) return;
  const Category category = is_op ? Category::kOp : Category::kAnnotation;
  writer->add({.category = category,
               .flags = nests ? contprof::Flags{0} : contprof::kOverlapping,
               .tid = thread,
               .start = start_ns / contprof::kTickNs,
               .end = end_ns / contprof::kTickNs,
               .name = writer->intern(category, name)});
}

// What these two return lasts until they are called again.
const char* replay_stats() {
  static std::string text;
  return (text = contprof::stats()).c_str();
}

const char* replay_dump() {
  static std::string path;
  return (path = contprof::dump("replay").value_or("")).c_str();
}

void replay_stop() { contprof::stop(); }
}
#pragma GCC visibility pop
