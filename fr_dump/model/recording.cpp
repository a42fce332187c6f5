#include "fr_dump/model/recording.h"

namespace contprof {
namespace {

struct LeftOut {
  std::string left_out;
  bool is_filter;

  RecordingInfo added_to(RecordingInfo info) const {
    if (!left_out.empty()) info.coverage.left_out.push_back(left_out);
    info.coverage.filtered |= is_filter;
    return info;
  }
};

class NotingSink final : public ForwardingSink {
 public:
  NotingSink(EventSink& next, const LeftOut& note) : ForwardingSink(next), note_(note) {}

  void begin(const RecordingInfo& info) override { next().begin(note_.added_to(info)); }
  void end(const RecordingInfo& info) override { next().end(note_.added_to(info)); }

 private:
  const LeftOut& note_;
};

class StagedSource final : public StoredSource {
 public:
  StagedSource(std::unique_ptr<StoredSource> inner, Recording::MakeStage make, LeftOut note)
      : inner_(std::move(inner)),
        make_(std::move(make)),
        note_(std::move(note)),
        info_(note_.added_to(inner_->info())) {}

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return inner_->warnings(); }
  Coverage coverage() const override { return inner_->coverage(); }
  std::map<std::string, std::string> attachments() const override { return inner_->attachments(); }
  std::uint64_t expected_events() const override { return inner_->expected_events(); }

  void read(EventSink& sink) override {
    NotingSink noting(sink, note_);
    make_ ? inner_->read(*make_(noting, *inner_)) : inner_->read(noting);
    info_ = note_.added_to(inner_->info());
  }

 private:
  std::unique_ptr<StoredSource> inner_;
  Recording::MakeStage make_;
  LeftOut note_;
  RecordingInfo info_;
};

class ScanningSink final : public EventSink {
 public:
  ScanningSink(Period detail, const EventVisitor& visit) : detail_(detail), visit_(visit) {}

  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override {
    return section != Section::kDetail || detail_.meets({begin_ns, end_ns});
  }
  void event(const Event& event) override { visit_(event); }

 private:
  Period detail_;
  const EventVisitor& visit_;
};

}  // namespace

Recording::Recording(std::string path, Open open) : path_(std::move(path)), open_(std::move(open)) {
  note(*open_());
}

void Recording::with_source(const std::function<void(StoredSource&)>& use) {
  const std::unique_ptr<StoredSource> source = open_();
  use(*source);
  note(*source);
}

Recording Recording::through(const MakeStage& make, const std::string& left_out,
                             bool is_filter) const {
  return {path_, [open = open_, make, note = LeftOut{left_out, is_filter}] {
            return std::make_unique<StagedSource>(open(), make, note);
          }};
}

void Recording::note(const StoredSource& source) {
  info_ = source.info();
  info_.threads.clear();
  coverage_ = source.coverage();
  warnings_ = source.warnings();
}

void scan(EventSource& source, Period detail, const EventVisitor& visit) {
  ScanningSink sink(detail, visit);
  source.read(sink);
}

void scan(Recording& recording, Period detail, const EventVisitor& visit) {
  recording.with_source([&](EventSource& source) { scan(source, detail, visit); });
}

BudgetGaps read_budget_gaps(StoredSource& source) {
  BudgetGaps gaps;
  const bool may_be_in_detail = source.info().coverage.names_moved_to_detail != 0;
  scan(source, may_be_in_detail ? kAnyTime : kNoTime,
       [&gaps](const Event& event) { gaps.add(event); });
  gaps.normalize();
  return gaps;
}

}  // namespace contprof
