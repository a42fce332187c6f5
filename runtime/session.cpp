#include "runtime/session.h"

#include "base/log.h"
#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/ring/ring_search.h"
#include "recorder/ring/thread_names.h"
#include "runtime/placing.h"
#include "runtime/sources.h"
#include "triggers/signals/dump_signal.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {
namespace {

constexpr Ticks kTimeForLastDumps = 30 * kTicksPerSecond;

std::string ring_folder_of(const Options& options) {
  return options.ring_dir.empty() ? std::string(kSharedMemory) : options.ring_dir;
}

DumpSettings dump_settings_of(const Options& options) {
  return {options.dump_dir, options.dump_max, options.dump_mode};
}

StreamSettings stream_settings_of(const Options& options) {
  return {options.stream_dir, options.stream_max, options.stream_age_s, options.dump_mode};
}

std::shared_ptr<Ring> make_ring(const Options& options, const std::string& program,
                                Session* replaced) {
  RingConfig config;
  config.segment.bytes =
      options.is_helper ? std::min(options.buffer, options.helper_buffer) : options.buffer;
  config.segment.may_shrink = options.buffer_is_default;
  config.segment.directory = options.ring_dir;
  config.segment.is_anonymous = options.is_helper;
  if (replaced != nullptr) config.segment.replaces = replaced->ring().segment().path();
  config.window = ticks_from_seconds(options.window_s);
  config.program = program;
  config.job = options.job;
  return std::make_shared<Ring>(config);
}

}  // namespace

Session::Session(const Options& options, const std::string& program, Session* replaced)
    : options_(options),
      archive_(dump_settings_of(options), options.on_dump, options.job),
      recovery_(options.is_helper ? "" : ring_folder_of(options), archive_),
      ring_(make_ring(options, program, replaced)),
      ranks_(ring_->view().control_block()) {
  ring_->view().control_block().set_destination(archive_.destination());
  const std::optional<Placing> placing = placing_from_environment();
  if (placing && !options.is_helper) ring_->view().control_block().placing.try_store(*placing);
}

void Session::activate(ControlThread::Obey obey) {
  const DumpParts parts{*ring_, ring_folder_of(options_), all_sources(), archive_, looks_, ranks_};
  dumper_ = std::make_unique<Dumper>(parts);
  signals_ = std::make_unique<SignalDispatcher>(ring_->view(), *dumper_);
  liaison_ = std::make_unique<ControlThread>(parts, *dumper_);
  monitor_ = std::make_unique<Monitor>(*ring_, *dumper_,
                                       Monitor::Hooks{[this] { liaison_->note_breach(); },
                                                      [this](Monitor& monitor, Ticks time) {
                                                        return signals_->serve(monitor, time);
                                                      }});
  toucher_.start("contprof-touch", [&segment = ring_->segment()](BackgroundThread& self) {
    // In steps, since each holds a lock that the host's own mmap calls need.
    constexpr std::uint64_t kStep = std::uint64_t{512} << 10;
    for (std::uint64_t at = 0; at < segment.size() && !self.stopping(); at += kStep) {
      segment.touch(at, kStep);
    }
  });
  restart_stream();
  set_current_ring(ring_);
  configure_triggers();
  for (Source* source : all_sources()) {
    configure_source(*source, options_);
    source->start();
  }
  liaison_->start(*monitor_, std::move(obey));
}

void Session::configure_triggers() {
  archive_.configure(dump_settings_of(options_));
  dumper_->set_all_ranks(options_.all_ranks);
  looks_.set_mode(options_.native_stacks);
  signals_->set_dump_on_every_sigterm(options_.dump_on_sigterm == SigtermDump::kAlways);
  // SIGTERM is how pools end their helpers, whose rings go by themselves.
  watch_fatal_signals(
      {.crashes = options_.dump_on_crash,
       .sigterm = options_.dump_on_sigterm != SigtermDump::kOff && !options_.is_helper,
       .control_block = &ring_->view().control_block(),
       .ring_path = ring_->segment().path()});
  check_dump_signal();  // which notes those handlers, in case LLVM comes next
}

void Session::restart_stream() {
  std::unique_ptr<Streamer> streamer;
  if (!options_.stream_dir.empty()) {
    streamer = std::make_unique<Streamer>(ring_, all_sources(), stream_settings_of(options_));
  }
  std::unique_lock lock(options_mutex_);
  streamer_.swap(streamer);
  lock.unlock();  // the old one ends its files on the way out
}

void Session::change(const Options& options) {
  std::unique_lock lock(options_mutex_);
  const Options old = std::exchange(options_, options);
  lock.unlock();
  configure_triggers();
  if (stream_settings_of(options) != stream_settings_of(old)) restart_stream();
  if (options.dump_signal != old.dump_signal) set_dump_signal(options.dump_signal, options.job);
  for (Source* source : all_sources()) {
    if (!affects_source(*source, old, options)) continue;
    source->flush(now() + kTicksPerSecond, Unfinished::kLeave);
    source->stop(/*exiting=*/false);
    configure_source(*source, options);
    if (!is_paused()) source->start();
  }
}

void Session::set_paused(bool paused) {
  if (paused == is_paused()) return;
  ArgsBuilder args;
  args.add("reason", kPauseReason);
  // Sources can be slow to stop and start, and work without its ops looks stalled.
  if (paused) monitor_->expect_slow(true);
  for (Source* source : all_sources()) {
    if (paused) source->flush(now() + kTicksPerSecond, Unfinished::kLeave);
    paused ? source->pause() : source->start();
  }
  ring_->paused_until().store(paused ? kNever : now());
  ring_->view().control_block().paused_at.store(paused ? now() : 0);
  if (paused) {
    pause_ = begin_span("paused", args.bytes(), Category::kGap, kOverlapping);
  } else {
    end_span(pause_, "paused", args.bytes(), Category::kGap, kOverlapping);
    monitor_->expect_slow(false);
  }
}

void Session::note_end(std::int32_t cause) {
  if (!ring_->segment().is_left_behind()) {
    ring_->view().control_block().fatal.try_store({cause, this_thread_id(), now()});
  }
}

bool Session::finish(Ending ending) {
  const bool exiting = ending != Ending::kStop;
  const Ticks deadline = now() + kTimeForLastDumps;
  wait_while_dying();
  note_end(kEndedBeforeDump);
  if (liaison_ != nullptr) liaison_->stop();
  if (monitor_ != nullptr) monitor_->finish();
  if (signals_ != nullptr) signals_->finish();
  if (exiting && options_.dump_on_exit && !options_.is_helper)
    dumper_->submit({TriggerKind::kExit, {}, now()});
  // With nothing left to save the end is a clean one, even if a signal cuts it short.
  if (dumper_ == nullptr || dumper_->is_idle()) {
    note_end(kEndedCleanly);
    ring_->segment().remove_name();
  }
  watch_fatal_signals({}, /*keep_handlers=*/exiting);
  const bool dumps_done = dumper_ == nullptr || dumper_->finish_by(deadline);
  const bool done = recovery_.finish_by(deadline) && dumps_done;
  ranks_.disconnect();
  for (Source* source : all_sources()) {
    if (streamer_ != nullptr) source->flush(now() + kTicksPerSecond, Unfinished::kInclude);
    source->stop(exiting);
  }
  if (streamer_ != nullptr) streamer_->finish();
  set_current_ring(nullptr);
  toucher_.stop();
  if (done) {
    note_end(kEndedCleanly);
    ring_->segment().release();
  } else {
    say("gave up waiting for a dump to " + options_.dump_dir + "; that disk seems to be stuck");
  }
  wait_while_dying();
  return done;
}

Options Session::options() const {
  const std::lock_guard lock(options_mutex_);
  return options_;
}

}  // namespace contprof
