#include "runtime/session.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/log.h"
#include "dump/recording_info.h"
#include "dump/ring_source.h"
#include "recorder/budget/budget_source.h"
#include "recorder/event_names.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/current.h"
#include "recorder/ring/ring_search.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/python/python_source.h"
#include "runtime/sources.h"
#include "triggers/signals/dump_signal.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {
namespace {

struct Launcher {
  const char* rank;
  const char* world_size;
};

// The innermost first: srun may start mpirun or torchrun.
constexpr std::array kLaunchers{
    Launcher{"RANK", "WORLD_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Launcher{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    Launcher{"PMI_RANK", "PMI_SIZE"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    Launcher{"SLURM_PROCID", "SLURM_NTASKS"},
};

std::optional<std::uint32_t> number_from(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  std::uint32_t number = 0;
  const char* end = text + std::strlen(text);
  const auto parsed = std::from_chars(text, end, number);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

// This process's rank, as torchrun, Slurm or an MPI launcher gives it. Nothing in a job of one.
std::optional<Placing> placing_from_environment() {
  for (const Launcher& launcher : kLaunchers) {
    const auto rank = number_from(launcher.rank);
    const auto world_size = number_from(launcher.world_size);
    if (!rank || !world_size || *rank >= *world_size) continue;
    if (*world_size == 1) break;
    return Placing{*rank, *world_size};
  }
  return std::nullopt;
}

constexpr Ticks kTimeForLastDumps = 30 * kTicksPerSecond;

std::string ring_folder_of(const Options& options) {
  return options.ring_dir.empty() ? std::string(kSharedMemory) : options.ring_dir;
}

DumpSettings dump_settings_of(const Options& options) {
  return {options.dump_dir, options.dump_max, options.dump_mode, options.explain};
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

void add_overhead(Json& json) {
  const auto report = budget::BudgetSource::instance().report();
  if (!report) return static_cast<void>(json.raw("null"));
  json.open('{').field("budget_percent", report->budget_percent);
  json.field("always_on_percent", report->always_on_percent);
  json.field("detail_percent", report->detail_percent).field("op_ns", report->op_ns);
  json.field("op_error_ns", report->op_error_ns);
  json.field("recorded_share", report->recorded_share).field("in_gap", report->in_gap);
  json.field("gaps", report->gaps).field("gap_s", report->gap_s);
  json.field("sample_hz", PythonSource::instance().present_rate());
  json.field("ops_left_out", report->ops_left_out).key("unmeasured").open('[');
  for (const Source* source : all_sources()) {
    if (source->has_unmeasured_cost()) json.value(source->name());
  }
  json.close(']').close('}');
}

}  // namespace

Session::Session(const Options& options, const std::string& program, Session* replaced)
    : options_(options),
      archive_(dump_settings_of(options), options.on_dump, options.job, options.on_incident),
      recovery_(options.is_helper ? "" : ring_folder_of(options), archive_, program),
      ring_(make_ring(options, program, replaced)),
      ranks_(ring_->view().control_block()),
      peer_watch_(*ring_, ring_folder_of(options)) {
  ring_->view().control_block().is_helper.store(options.is_helper ? 1 : 0);
  ring_->view().control_block().set_destination(archive_.destination());
  if (replaced != nullptr) {
    const std::optional<Role> role = replaced->ring().view().control_block().role.try_load();
    if (role) ring_->view().control_block().role.try_store(*role);
  }
  const std::optional<Placing> placing = placing_from_environment();
  if (placing && !options.is_helper) ring_->view().control_block().placing.try_store(*placing);
}

void Session::activate(ControlThread::CommandHandler handle_command) {
  const DumpParts parts{*ring_,     ring_folder_of(options_), all_sources(),
                        archive_,   stack_capture_,           ranks_,
                        peer_watch_};
  dumper_ = std::make_unique<Dumper>(parts);
  signals_ = std::make_unique<SignalDispatcher>(ring_->view(), *dumper_);
  control_thread_ = std::make_unique<ControlThread>(parts, *dumper_);
  dumper_->set_check_of_peers([this] { control_thread_->check_peers(); });
  monitor_ = std::make_unique<Monitor>(*ring_, *dumper_,
                                       Monitor::Hooks{[this] { control_thread_->note_breach(); },
                                                      [this](Monitor& monitor, Ticks time) {
                                                        return signals_->serve(monitor, time);
                                                      },
                                                      [this] { ranks_.note_slow(); }});
  dumper_->set_attach([this](auto& attachments) { monitor_->attach_pace(attachments); });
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
  control_thread_->start(*monitor_, std::move(handle_command));
}

void Session::configure_triggers() {
  archive_.configure(dump_settings_of(options_));
  ring_->view().control_block().labels.try_store(FixedText<kLabelsBytes>::of(options_.labels));
  dumper_->set_all_ranks(options_.all_ranks);
  control_thread_->set_dumps_on_death(options_.dump_on_crash);
  stack_capture_.set_mode(options_.native_stacks);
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
  if (control_thread_ != nullptr) control_thread_->stop();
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
  if (control_thread_ != nullptr) control_thread_->finish();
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

std::string Session::stats() const {
  const Options current = options();
  const Ticks time = now();
  const RingUsage usage =
      Snapshot(ring_->view(), time - ticks_from_seconds(current.window_s), time).usage();
  const DumpCounts dumps = archive_.counts();
  const Segment& segment = ring_->segment();

  std::string text;
  Json json(text);
  json.open('{').field("running", true).field("buffer", segment.size());
  json.field("paused", is_paused()).field("job", current.job);
  json.field("window_s", current.window_s).field("dump_dir", current.dump_dir).key("ring");
  segment.path().empty() ? json.raw("null") : json.value(segment.path());
  if (const std::optional<RankInfo> place = identity_of(ring_->view()).rank) {
    json.key("rank").open('{').field("rank", place->rank).field("world_size", place->world_size);
    json.field("clock_offset_ns", place->clock_offset_ns);
    json.field("clock_error_ns", place->clock_error_ns);
    json.field("store", ranks_.status()).close('}');
  }
  add_fields(json, coverage_of(usage));
  json.key("lanes").open('{');
  for (const Lane lane : kLanes) {
    const LaneUsage& used = usage.lanes[index_of(lane)];
    json.key(lane == Lane::kDetail ? "detail" : "overview").open('{');
    json.field("events", used.events).field("bytes", used.bytes).field("capacity", used.capacity);
    json.field("written", used.written).field("laps", used.laps).close('}');
  }
  json.close('}').field("sources", statuses_of(all_sources()));
  add_overhead(json.key("overhead"));
  json.key("dumps").open('{');
  json.field("written", dumps.written)
      .field("failed", dumps.failed)
      .field("deleted", dumps.deleted);
  json.field("by_kind", dumps.by_kind).field("suppressed", monitor_->suppressed()).key("last");
  dumps.last_path.empty() ? json.raw("null") : json.value(dumps.last_path);
  const IncidentCounts incidents = archive_.incident_counts();
  json.close('}').key("incidents").open('{').field("by_cause", incidents.by_cause);
  json.field("skipped", incidents.skipped).field("failed", incidents.failed);
  json.close('}').key("stream");
  const std::lock_guard lock(options_mutex_);
  streamer_ != nullptr ? streamer_->add_stats(json) : static_cast<void>(json.raw("null"));
  json.close('}');
  return text;
}

}  // namespace contprof
