#include "triggers/control_thread.h"

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "base/process.h"
#include "base/wake_ups.h"
#include "dump/foreign_ring.h"
#include "recorder/ring/span.h"
#include "triggers/job/peer_watch.h"
#include "triggers/job/peers.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {

void ControlThread::start(Monitor& monitor, CommandHandler handle_command) {
  thread_.start("contprof-ctl", [this, &monitor, handle_command = std::move(handle_command)](
                                    BackgroundThread& thread) {
    try {
      run(monitor, handle_command);
    } catch (const std::exception& error) {
      say(std::string("thread contprof-ctl has stopped: ") + error.what());
    }
    rounds_ended_.ring();
    // The last dumps open the rings of ended helpers through this thread's descriptors.
    while (!thread.stopping()) thread.sleep_until(kNever);
    parts_.peer_watch.close();
  });
  is_started_ = true;
  // A launcher that is signalled once start() has returned must find somebody listening.
  listening_.wait_until(now() + kTicksPerSecond);
}

void ControlThread::note_breach() {
  parts_.stack_capture.ask(now());
  breach_.store(true);
  control_block().ring_doorbell();
}

void ControlThread::publish() {
  control_block().set_sources(statuses_of(parts_.sources));
  control_block().set_destination(parts_.archive.destination());
}

void ControlThread::check_peers() {
  const std::uint64_t ticket = checks_asked_.fetch_add(1) + 1;
  control_block().ring_doorbell();
  const Ticks deadline = now() + kTicksPerSecond / 2;
  while (checks_done_.load() < ticket && !stopping() && checked_.wait_until(deadline)) {
  }
}

void ControlThread::watch_peers() {
  const std::uint64_t ticket = checks_asked_.load();
  try {
    std::optional<std::string> reason =
        parts_.peer_watch.check(/*for_dump=*/ticket != checks_done_.load());
    if (reason && dumps_on_death_.load())
      dumper_.submit({TriggerKind::kPeer, std::move(*reason), now()});
  } catch (const std::exception& error) {
    say_once(std::string("the end of another process was not recorded: ") + error.what());
  }
  if (checks_done_.exchange(ticket) != ticket) checked_.ring();
}

void ControlThread::stop() {
  if (stopping_.exchange(true)) return;
  control_block().ring_doorbell();
  if (is_started_) rounds_ended_.wait_until(kNever);
}

void ControlThread::finish() {
  stop();
  thread_.stop();
}

void ControlThread::run(Monitor& monitor, const CommandHandler& handle_command) {
  const RelayListener relay(control_block().job.str());
  parts_.peer_watch.announce();
  listening_.ring();
  for (;;) {
    const std::uint32_t seen = control_block().doorbell.load();
    const bool is_last_round = stopping();
    if (parts_.peer_watch.share_lateness()) monitor.poll_soon();
    if (control_block().captures_asked.exchange(0) != 0) {
      monitor.note_peer_breach();
      parts_.stack_capture.ask(now());
    }
    accept_dump_requests(monitor);
    accept_relayed_signal(relay);
    watch_peers();
    parts_.archive.reports().poll(control_block(), parts_.archive.settings().folder);
    if (is_last_round) return;
    if (const bool is_paused = parts_.peer_watch.follow_engines();
        is_paused != std::exchange(engine_is_paused_, is_paused)) {
      monitor.expect_slow(is_paused);
    }
    if (breach_.exchange(false)) Peers(parts_.ring, parts_.ring_folder).ask_for_stacks();
    parts_.stack_capture.serve();
    answer_command(handle_command);
    publish();
    parts_.archive.command().poll();
    check_wall_clock();
    take_stranded_sigterm();
    const Ticks time = now();
    control_block().wait_for_doorbell(seen, next_wake_up(time, kTicksPerSecond) - time);
  }
}

void ControlThread::accept_dump_requests(Monitor& monitor) {
  const Header& header = parts_.ring.view().header();
  for (Mailbox<PeerDumpRequest>& mailbox : control_block().dump_requests) {
    const std::optional<PeerDumpRequest> peer_request = mailbox.peek();
    if (!peer_request || !mailbox.take(peer_request->id)) continue;
    DumpRequest request{TriggerKind::kPeer, peer_request->cause.str(),
                        to_ring_time(header, peer_request->fired_ns)};
    request.peer_request = peer_request;
    // A call or a signal says nothing about why work here may be slow.
    if (peer_request->trouble_ended_ns != 0) {
      request.incident = monitor.join({to_ring_time(header, peer_request->trouble_began_ns),
                                       to_ring_time(header, peer_request->trouble_ended_ns)});
    }
    if (request.incident) request.kind = request.incident->rule->kind();
    dumper_.submit(std::move(request));
  }
}

void ControlThread::accept_relayed_signal(const RelayListener& relay) {
  if (is_pending(relayed_dump_) && !stopping()) return;
  const std::optional<RelayedSignal> sent = relay.take();
  if (!sent) return;
  // At the sender's time, so that all who hear of it share one incident.
  const Ticks time = to_ring_time(parts_.ring.view().header(), sent->wall_ns);
  relayed_dump_ = dumper_.submit(
      {TriggerKind::kSignal, signal_name(sent->signal) + " to pid " + std::to_string(sent->pid),
       std::clamp<Ticks>(time, 0, now())});
}

void ControlThread::answer_command(const CommandHandler& handle_command) {
  const std::optional<Command> command = control_block().command.peek();
  if (!command || !control_block().command.take(command->id)) return;
  Reply reply{command->id, 0, {}};
  try {
    // It may start sources, which call other libraries.
    with_programs_files(
        [&] { reply.text = reply.text.of(handle_command(split_words(command->words.str()))); });
  } catch (const std::exception& error) {
    reply.refused = 1;
    reply.text = reply.text.of(error.what());
  }
  control_block().reply.try_store(reply);
}

void ControlThread::check_wall_clock() {
  constexpr std::int64_t kSmallestStepNs = 1'000'000'000;
  const ClockSync sync = sync_clocks();
  const std::int64_t offset = sync.wall_ns - sync.monotonic_ns;
  const std::int64_t before = std::exchange(wall_offset_ns_, offset);
  if (before == 0 || std::abs(offset - before) < kSmallestStepNs) return;
  ArgsBuilder args;
  record_mark("wall clock stepped",
              args.add("by_s", static_cast<double>(offset - before) / 1e9).bytes());
  say_once(
      "the wall clock has been stepped; durations are not affected, and dumps give all their "
      "times by the new clock");
}

}  // namespace contprof
