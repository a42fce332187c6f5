#include "triggers/signal_dispatcher.h"

#include <csignal>

#include "base/log.h"
#include "base/process.h"
#include "dump/foreign_ring.h"
#include "triggers/signals/dump_signal.h"

namespace contprof {
namespace {

// Signals that come faster than this share a dump.
constexpr Ticks kSignalSpacing = ticks_from_ms(250);
constexpr std::uint64_t kStormOfSignals = 10;

}  // namespace

Ticks SignalDispatcher::serve(Monitor& monitor, Ticks time) {
  serve_fatal_request(monitor);
  collect_dump_signals();
  if (arrivals_ != 0 && !is_pending(last_dump_) && time >= next_dump_) submit_signal_dump(time);
  if (time >= next_rearm_) {
    check_dump_signal();
    rearm_fatal_signals();
    next_rearm_ = time + kTicksPerSecond / 2;
  }
  if (fatal_dump_) return time + ticks_from_ms(1);
  return arrivals_ != 0 ? time + ticks_from_ms(10) : kNever;
}

void SignalDispatcher::finish() {
  collect_dump_signals();
  if (arrivals_ != 0) submit_signal_dump(now());
}

void SignalDispatcher::collect_dump_signals() {
  const DumpSignals arrived = take_dump_signals();
  if (arrived.count != 0) signal_ = arrived.signal;
  arrivals_ += arrived.count;
}

void SignalDispatcher::submit_signal_dump(Ticks time) {
  if (arrivals_ >= kStormOfSignals) {
    say_once(signal_name(signal_) +
             " is coming faster than dumps are written, so signals share dumps");
  }
  DumpRequest request{TriggerKind::kSignal, signal_name(signal_), time};
  request.merged = std::exchange(arrivals_, 0) - 1;
  last_dump_ = dumper_.submit(std::move(request));
  next_dump_ = time + kSignalSpacing;
}

void SignalDispatcher::serve_fatal_request(Monitor& monitor) {
  if (const std::optional<FatalDumpRequest> fatal = take_fatal_dump_request()) {
    fatal_dump_ = PendingFatalDump{fatal->ticket, {}, {}};
    if (auto request = request_for(*fatal, monitor))
      fatal_dump_->dump = dumper_.submit(std::move(*request));
    if (fatal->will_die || fatal->cause.signal != SIGTERM)
      fatal_dump_->all_done = dumper_.barrier();
  }
  if (!fatal_dump_ || is_pending(fatal_dump_->dump) || is_pending(fatal_dump_->all_done)) return;
  answer_fatal_dump_request(fatal_dump_->ticket,
                            !fatal_dump_->dump.valid() || !fatal_dump_->dump.get().empty());
  fatal_dump_.reset();
}

std::optional<DumpRequest> SignalDispatcher::request_for(const FatalDumpRequest& fatal,
                                                         Monitor& monitor) const {
  const FatalSignal& cause = fatal.cause;
  if (cause.signal != SIGTERM) {
    DumpRequest request{TriggerKind::kCrash, describe_fatal_signal(cause, view_), cause.time};
    request.tid = cause.tid;
    request.is_exception = cause.signal == kEndedByException;
    request.incident = monitor.join({cause.time, cause.time});
    return request;
  }
  DumpRequest request{TriggerKind::kSignal, signal_name(SIGTERM), cause.time, monitor.overdue()};
  if (!request.incident && fatal.will_die) {
    // A slow span that has ended, and whose dump is not due yet.
    request.incident = monitor.join({cause.time, cause.time});
    if (request.incident) request.kind = request.incident->rule->kind();
  }
  if (!request.incident && !on_every_sigterm_.load()) return std::nullopt;
  return request;
}

}  // namespace contprof
