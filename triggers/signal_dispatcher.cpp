#include "triggers/signal_dispatcher.h"

#include <csignal>

#include "base/log.h"
#include "base/signal_names.h"
#include "dump/foreign_ring.h"
#include "triggers/signals/dump_signal.h"

namespace contprof {
namespace {

// Signals that come faster than this share a dump.
constexpr Ticks kSignalSpacing = ticks_from_ms(250);
constexpr std::uint64_t kStormOfSignals = 10;

}  // namespace

Ticks SignalDispatcher::serve(Monitor& monitor, Ticks time) {
  serve_last_wish(monitor);
  collect_dump_signals();
  if (arrivals_ != 0 && !is_pending(last_dump_) && time >= next_dump_) submit_signal_dump(time);
  if (time >= next_rearm_) {
    check_dump_signal();
    rearm_fatal_signals();
    next_rearm_ = time + kTicksPerSecond / 2;
  }
  if (wish_) return time + ticks_from_ms(1);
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

void SignalDispatcher::serve_last_wish(Monitor& monitor) {
  if (const std::optional<FatalDumpRequest> wish = take_last_wish()) {
    wish_ = WishInHand{wish->ticket, {}, {}};
    if (auto request = request_for(*wish, monitor))
      wish_->dump = dumper_.submit(std::move(*request));
    if (wish->will_die || wish->cause.signal != SIGTERM) wish_->all_done = dumper_.barrier();
  }
  if (!wish_ || is_pending(wish_->dump) || is_pending(wish_->all_done)) return;
  grant_last_wish(wish_->ticket, !wish_->dump.valid() || !wish_->dump.get().empty());
  wish_.reset();
}

std::optional<DumpRequest> SignalDispatcher::request_for(const FatalDumpRequest& wish,
                                                         Monitor& monitor) const {
  const FatalSignal& cause = wish.cause;
  if (cause.signal != SIGTERM) {
    DumpRequest request{TriggerKind::kCrash, describe_fatal_signal(cause, view_), cause.time};
    request.tid = cause.tid;
    request.is_exception = cause.signal == kEndedByException;
    request.incident = monitor.join({cause.time, cause.time});
    return request;
  }
  DumpRequest request{TriggerKind::kSignal, signal_name(SIGTERM), cause.time, monitor.overdue()};
  if (!request.incident && wish.will_die) {
    // A slow span that has ended, and whose dump is not due yet.
    request.incident = monitor.join({cause.time, cause.time});
    if (request.incident) request.kind = request.incident->rule->kind();
  }
  if (!request.incident && !on_every_sigterm_.load()) return std::nullopt;
  return request;
}

}  // namespace contprof
