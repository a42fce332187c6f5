#include "dump/stream/lane_stream.h"

#include <filesystem>
#include <system_error>

namespace contprof {

template <typename Step>
void LaneStream::attempt(Step step) {
  try {
    step();
  } catch (const std::exception& error) {
    // Without the file's name, so that the same cause reads the same.
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    outcome_.failure = system != nullptr ? system->code().message() : error.what();
    take_stock();
    file_.reset();
  }
}

void LaneStream::take_stock() {
  if (file_ == nullptr) return;
  outcome_.events += file_->events() - std::exchange(counted_events_, file_->events());
  outcome_.bytes += file_->bytes() - std::exchange(counted_bytes_, file_->bytes());
}

void LaneStream::begin_file() {
  take_stock();
  file_.reset();
  counted_events_ = counted_bytes_ = 0;
  const bool is_new = std::filesystem::create_directories(retention_.settings().folder);
  outcome_.remade_folder |= std::exchange(has_had_folder_, true) && is_new;
  const StreamFileName name{round_->id, round_->time.begin_ns, next_number_++,
                            files_in_round_++ != 0, lane_};
  file_ = std::make_unique<StreamFile>(retention_, name, *round_);
  file_->begin_round(*round_);
}

void LaneStream::begin_round(const StreamRound& round) {
  round_ = &round;
  files_in_round_ = 0;
  attempt([this] {
    if (file_ == nullptr || !file_->reopen()) return begin_file();
    files_in_round_ = 1;
    file_->begin_round(*round_);
    if (lane_ == Lane::kOverview && !file_->names_groups_of(*round_)) {
      file_->end_round(*round_, 0);
      file_->finish(*round_);
      begin_file();
    }
  });
}

void LaneStream::event(const Event& event) {
  ++offered_;
  if (file_ == nullptr) return;
  attempt([&] {
    if (file_->is_full()) {
      file_->end_round(*round_, 0);
      file_->finish(*round_);
      begin_file();
    }
    file_->event(event);
  });
}

LaneStream::Outcome LaneStream::end_round(bool is_whole) {
  attempt([&] {
    if (file_ == nullptr) return;
    file_->end_round(*round_, is_whole ? files_in_round_ : 0);
    const bool is_due = file_->is_due(*round_);
    is_due ? file_->finish(*round_) : file_->close();
    take_stock();
    if (is_due) file_.reset();
  });
  outcome_.dropped = std::exchange(offered_, 0) - outcome_.events;
  return std::exchange(outcome_, {});
}

void LaneStream::finish(const StreamRound& last) {
  attempt([&] {
    if (file_ != nullptr && file_->reopen()) file_->finish(last);
  });
  file_.reset();
}

}  // namespace contprof
