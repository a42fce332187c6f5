#include "runtime/session.h"

#include "dump/info_json.h"
#include "dump/ring_source.h"
#include "recorder/log.h"
#include "recorder/ring/current.h"
#include "runtime/sources.h"

namespace contprof {
namespace {

constexpr Ticks kTimeForLastDumps = 30 * kTicksPerSecond;

std::shared_ptr<Ring> make_ring(const Options& options, const std::string& program,
                                Session* replaced) {
  init_clock(options.allow_cycle_counter);
  RingConfig config;
  config.segment.bytes = options.buffer;
  config.segment.may_shrink = options.buffer_is_default;
  config.segment.directory = options.ring_dir;
  if (replaced != nullptr) config.segment.replaces = replaced->ring().segment().path();
  config.window = ticks_from_seconds(options.window_s);
  config.program = program;
  return std::make_shared<Ring>(config);
}

}  // namespace

Session::Session(const Options& options, const std::string& program, Session* replaced)
    : options_(options), ring_(make_ring(options, program, replaced)) {}

void Session::activate() {
  dumper_ = std::make_unique<Dumper>(
      *ring_, all_sources(),
      DumpSettings{options_.dump_dir, options_.dump_max, options_.dump_mode});
  signals_ = std::make_unique<SignalDesk>(*dumper_);
  monitor_ = std::make_unique<Monitor>(
      *ring_, *dumper_,
      Monitor::Hooks{[] {}, [this](Monitor&, Ticks time) { return signals_->serve(time); }});
  toucher_.start("contprof-touch", [&segment = ring_->segment()](BackgroundThread& self) {
    // In steps, since each holds a lock that the host's own mmap calls need.
    constexpr std::uint64_t kStep = std::uint64_t{512} << 10;
    for (std::uint64_t at = 0; at < segment.size() && !self.stopping(); at += kStep) {
      segment.touch(at, kStep);
    }
  });
  set_current_ring(ring_);
  configure_sources(options_);
  for (Source* source : all_sources()) source->start();
}

bool Session::finish(bool exiting) {
  if (monitor_ != nullptr) monitor_->finish();
  if (signals_ != nullptr) signals_->finish();
  const bool done = dumper_ == nullptr || dumper_->finish_by(now() + kTimeForLastDumps);
  for (Source* source : all_sources()) source->stop(exiting);
  set_current_ring(nullptr);
  toucher_.stop();
  if (done) {
    ring_->segment().release();
  } else {
    ring_->segment().remove_name();
    say("gave up waiting for a dump to " + options_.dump_dir + "; that disk seems to be stuck");
  }
  return done;
}

std::string Session::stats() const {
  const Ticks time = now();
  const RingUsage usage =
      Snapshot(ring_->view(), time - ticks_from_seconds(options_.window_s), time).usage();
  const DumpCounts dumps = dumper_->counts();
  const Segment& segment = ring_->segment();

  std::string text;
  Json json(text);
  json.open('{').field("running", true).field("buffer", segment.size());
  json.field("window_s", options_.window_s).field("dump_dir", options_.dump_dir).key("ring");
  segment.path().empty() ? json.raw("null") : json.value(segment.path());
  add_fields(json, coverage_of(usage));
  json.key("lanes").open('{');
  for (const Lane lane : kLanes) {
    const LaneUsage& used = usage.lanes[index_of(lane)];
    json.key(lane == Lane::kDetail ? "detail" : "overview").open('{');
    json.field("events", used.events).field("bytes", used.bytes).field("capacity", used.capacity);
    json.field("written", used.written).field("laps", used.laps).close('}');
  }
  json.close('}').key("sources").open('{');
  for (const Source* source : all_sources()) json.field(source->name(), source->status());
  json.close('}').key("dumps").open('{');
  json.field("written", dumps.written)
      .field("failed", dumps.failed)
      .field("deleted", dumps.deleted);
  json.field("suppressed", monitor_->suppressed()).key("last");
  dumps.last_path.empty() ? json.raw("null") : json.value(dumps.last_path);
  json.close('}').close('}');
  return text;
}

}  // namespace contprof
