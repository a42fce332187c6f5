#include "triggers/liaison.h"

#include <algorithm>
#include <cstdlib>

#include "dump/outside.h"
#include "recorder/log.h"
#include "recorder/ring/span.h"
#include "recorder/signal_names.h"
#include "triggers/fatal_signals.h"
#include "triggers/peers.h"

namespace contprof {

void Liaison::start(Monitor& monitor, Obey obey) {
  thread_.start("contprof-ctl", [this, &monitor, obey = std::move(obey)](BackgroundThread&) {
    run(monitor, obey);
  });
  // A launcher that is signalled once start() has returned must find somebody listening.
  listening_.wait_until(now() + kTicksPerSecond);
}

void Liaison::note_breach() {
  parts_.looks.ask(now());
  breach_.store(true);
  annex().ring_doorbell();
}

void Liaison::publish() {
  annex().set_sources(statuses_of(parts_.sources));
  annex().set_destination(parts_.archive.destination());
}

void Liaison::stop() {
  if (stopping_.exchange(true)) return;
  annex().ring_doorbell();
  thread_.stop();
}

void Liaison::run(Monitor& monitor, const Obey& obey) {
  const RelayListener relay(annex().job.str());
  listening_.ring();
  for (;;) {
    const std::uint32_t seen = annex().doorbell.load();
    const bool is_last_round = stopping();
    if (annex().looks_asked.exchange(0) != 0) {
      monitor.note_peer_breach();
      parts_.looks.ask(now());
    }
    accept_invitations(monitor);
    accept_relayed_signal(relay);
    if (is_last_round) return;
    if (breach_.exchange(false)) Peers(parts_.ring, parts_.ring_folder).ask_for_looks();
    parts_.looks.serve();
    answer_command(obey);
    publish();
    parts_.archive.command().poll();
    check_wall_clock();
    take_stranded_sigterm();
    annex().wait_for_doorbell(seen, kTicksPerSecond);
  }
}

void Liaison::accept_invitations(Monitor& monitor) {
  const Header& header = parts_.ring.view().header();
  for (Letter<Invitation>& letter : annex().invitations) {
    const std::optional<Invitation> invitation = letter.peek();
    if (!invitation || !letter.take(invitation->id)) continue;
    DumpRequest request{"peer", invitation->cause.str(),
                        to_ring_time(header, invitation->fired_ns)};
    request.invitation = invitation;
    // A call or a signal says nothing about why work here may be slow.
    if (invitation->trouble_ended_ns != 0) {
      request.incident = monitor.join({to_ring_time(header, invitation->trouble_began_ns),
                                       to_ring_time(header, invitation->trouble_ended_ns)});
    }
    if (request.incident) request.kind = request.incident->rule->kind();
    dumper_.submit(std::move(request));
  }
}

void Liaison::accept_relayed_signal(const RelayListener& relay) {
  if (is_pending(relayed_dump_) && !stopping()) return;
  const std::optional<RelayedSignal> sent = relay.take();
  if (!sent) return;
  // At the sender's time, so that all who hear of it share one incident.
  const Ticks time = to_ring_time(parts_.ring.view().header(), sent->wall_ns);
  relayed_dump_ =
      dumper_.submit({"signal", signal_name(sent->signal) + " to pid " + std::to_string(sent->pid),
                      std::clamp<Ticks>(time, 0, now())});
}

void Liaison::answer_command(const Obey& obey) {
  const std::optional<Command> command = annex().command.peek();
  if (!command || !annex().command.take(command->id)) return;
  Reply reply{command->id, 0, {}};
  try {
    // It may start sources, which call other libraries.
    with_programs_files(
        [&] { reply.text = reply.text.of(obey(split_words(command->words.str()))); });
  } catch (const std::exception& error) {
    reply.refused = 1;
    reply.text = reply.text.of(error.what());
  }
  annex().reply.try_store(reply);
}

void Liaison::check_wall_clock() {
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
