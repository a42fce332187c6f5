#include "triggers/signal_desk.h"

#include "recorder/signal_names.h"
#include "triggers/dump_signal.h"

namespace contprof {
namespace {

// Signals that come faster than this share a dump.
constexpr Ticks kSignalSpacing = ticks_from_ms(250);

}  // namespace

Ticks SignalDesk::serve(Ticks time) {
  check_dump_signal();
  if (const int arrived = take_dump_signal()) signal_ = arrived;
  const bool busy = last_dump_.valid() &&
                    last_dump_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  if (signal_ != 0 && !busy && time >= next_dump_) submit_dump(time);
  return signal_ != 0 ? time + ticks_from_ms(10) : kNever;
}

void SignalDesk::finish() {
  if (const int arrived = take_dump_signal()) signal_ = arrived;
  if (signal_ != 0) submit_dump(now());
}

void SignalDesk::submit_dump(Ticks time) {
  last_dump_ = dumper_.submit({"signal", signal_name(std::exchange(signal_, 0)), time});
  next_dump_ = time + kSignalSpacing;
}

}  // namespace contprof
