#include "triggers/dumper.h"

#include <sys/stat.h>

#include <filesystem>
#include <system_error>

#include "dump/dump_folder.h"
#include "dump/frd/writer.h"
#include "dump/ring_source.h"
#include "recorder/log.h"
#include "recorder/text.h"
#include "triggers/breach_text.h"

namespace contprof {
namespace {

constexpr std::size_t kMaxWaiting = 64;
constexpr Ticks kFlushTime = ticks_from_ms(500);
constexpr std::size_t kMaxReason = 1024;

class Tee final : public EventSink {
 public:
  Tee(EventSink& first, EventSink& second) : first_(first), second_(second) {}

  void begin(const RecordingInfo& info) override { both(&EventSink::begin, info); }
  void section(Section section) override { both(&EventSink::section, section); }
  void event(const Event& event) override { both(&EventSink::event, event); }
  void end(const RecordingInfo& info) override { both(&EventSink::end, info); }

 private:
  void both(auto method, const auto& argument) {
    (first_.*method)(argument);
    (second_.*method)(argument);
  }

  EventSink& first_;
  EventSink& second_;
};

Trigger trigger_of(const DumpRequest& request, const WallClock& clock) {
  Trigger trigger;
  trigger.kind = request.kind;
  trigger.reason = cut_utf8(request.reason, kMaxReason);
  trigger.time_ns = clock.ns(request.time);
  if (request.incident) describe_breach(*request.incident, clock, trigger);
  return trigger;
}

}  // namespace

Dumper::Dumper(Ring& ring, std::vector<Source*> sources, DumpSettings settings)
    : ring_(ring), sources_(std::move(sources)), settings_(std::move(settings)) {
  thread_.start("contprof-dump", [this](BackgroundThread& /*self*/) { run(); });
}

DumpResult Dumper::submit(DumpRequest request) {
  Job job{std::move(request), {}};
  DumpResult result = job.result.get_future().share();
  bool closed = false;
  {
    const std::lock_guard lock(mutex_);
    closed = closed_;
    if (!closed && jobs_.size() < kMaxWaiting) {
      jobs_.push_back(std::move(job));
      thread_.wake();
      return result;
    }
    ++counts_.failed;
  }
  say_once(closed ? "no dump was written: the recorder is stopping"
                  : "dumps are being skipped: too many are waiting for the disk");
  job.result.set_value({});
  return result;
}

bool Dumper::finish_by(Ticks deadline) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  return thread_.stop_by(deadline);
}

DumpCounts Dumper::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

void Dumper::run() {
  for (;;) {
    const bool last_round = thread_.stopping();
    std::deque<Job> jobs;
    {
      const std::lock_guard lock(mutex_);
      jobs.swap(jobs_);
    }
    for (Job& job : jobs) carry_out(job);
    if (last_round) return;
    thread_.sleep_until(kNever);
  }
}

void Dumper::carry_out(Job& job) {
  std::string path;
  std::size_t deleted = 0;
  try {
    path = write(job.request);
    deleted = trim_dumps(settings_.folder, settings_.max_bytes, path);
    last_failure_.clear();
  } catch (const std::exception& error) {
    // Without the file's name, so that the same cause is said only once in a row.
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    const std::string cause = system != nullptr ? system->code().message() : error.what();
    if (cause != std::exchange(last_failure_, cause)) {
      say("no dump was written to " + settings_.folder + ": " + cause +
          "; mend that folder, or set dump_dir to another");
    }
  }
  if (deleted != 0) {
    say_once("the oldest dumps are being deleted to stay within dump_max, " +
             format_bytes(settings_.max_bytes));
  }
  {
    const std::lock_guard lock(mutex_);
    ++(path.empty() ? counts_.failed : counts_.written);
    counts_.deleted += deleted;
    if (!path.empty()) counts_.last_path = path;
  }
  job.result.set_value(path);
}

std::string Dumper::write(const DumpRequest& request) {
  std::filesystem::create_directories(settings_.folder);
  for (Source* source : sources_) source->flush(now() + kFlushTime);
  ring_.maintain();
  const Ticks trouble_began = request.incident ? request.incident->subject.start : request.time;
  RingSource recording(ring_.view(), trouble_began, now());
  RecordingInfo& info = recording.info();
  info.trigger = trigger_of(request, recording.clock());
  for (const Source* source : sources_)
    info.sources[std::string(source->name())] = source->status();

  std::string path = new_dump_path(settings_.folder, info, last_name_ns_);
  AtomicFile file(path, settings_.mode);
  fchmod(file.descriptor(), settings_.mode);  // whatever the umask is
  frd::Writer writer(file);
  if (request.observer != nullptr) {
    Tee both(writer, *request.observer);
    recording.read(both);
  } else {
    recording.read(writer);
  }
  file.finish();
  const std::string& reason = info.trigger.reason;
  say("wrote a dump (" + request.kind + (reason.empty() ? "" : ": " + reason) +
      "); open it with: fr-dump " + shell_quoted(path));
  return path;
}

}  // namespace contprof
