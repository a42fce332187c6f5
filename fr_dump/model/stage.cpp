#include "fr_dump/model/stage.h"

#include <utility>

namespace contprof::selecting {
namespace {

RecordingInfo with_sentence(RecordingInfo info, const std::string& left_out) {
  if (!left_out.empty()) info.coverage.left_out.push_back(left_out);
  return info;
}

class SentenceStage final : public Stage {
 public:
  SentenceStage(EventSink& next, const std::string& left_out) : Stage(next), left_out_(left_out) {}

  void begin(const RecordingInfo& info) override { next().begin(with_sentence(info, left_out_)); }
  void end(const RecordingInfo& info) override { next().end(with_sentence(info, left_out_)); }

 private:
  const std::string& left_out_;
};

class WrappedSource final : public StoredSource {
 public:
  WrappedSource(std::unique_ptr<StoredSource> inner, std::string left_out, MakeStage make)
      : inner_(std::move(inner)),
        left_out_(std::move(left_out)),
        make_(std::move(make)),
        info_(with_sentence(inner_->info(), left_out_)) {}

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return inner_->warnings(); }
  std::optional<Extent> extent() const override { return inner_->extent(); }
  std::map<std::string, std::string> attachments() const override { return inner_->attachments(); }
  std::uint64_t expected_events() const override { return inner_->expected_events(); }

  void read(EventSink& sink) override {
    SentenceStage sentence(sink, left_out_);
    make_ ? inner_->read(*make_(sentence, *inner_)) : inner_->read(sentence);
    info_ = with_sentence(inner_->info(), left_out_);
  }

 private:
  std::unique_ptr<StoredSource> inner_;
  std::string left_out_;
  MakeStage make_;
  RecordingInfo info_;
};

class ScanningSink final : public EventSink {
 public:
  ScanningSink(Period detail, const Visit& visit) : detail_(detail), visit_(visit) {}

  bool wants(Section section, std::int64_t begin_ns, std::int64_t end_ns) const override {
    return section != Section::kDetail || detail_.meets({begin_ns, end_ns});
  }
  void event(const Event& event) override { visit_(event); }

 private:
  Period detail_;
  const Visit& visit_;
};

}  // namespace

Process wrapped(const Process& process, const std::string& left_out, const MakeStage& make) {
  return {process.path(), [open = process.opener(), left_out, make] {
            return std::make_unique<WrappedSource>(open(), left_out, make);
          }};
}

void scan(EventSource& source, Period detail, const Visit& visit) {
  ScanningSink sink(detail, visit);
  source.read(sink);
}

void scan(Process& process, Period detail, const Visit& visit) {
  process.with_source([&](EventSource& source) { scan(source, detail, visit); });
}

bool is_slice(Category category) {
  switch (category) {
    case Category::kMark:
    case Category::kCounter:
    case Category::kSample:
    case Category::kNativeStack:
    case Category::kUsage:
    case Category::kTask:
      return false;
    default:
      return true;
  }
}

}  // namespace contprof::selecting
