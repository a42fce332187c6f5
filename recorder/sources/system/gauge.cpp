#include "recorder/sources/system/gauge.h"

#include <algorithm>
#include <cmath>

#include "recorder/args.h"
#include "recorder/ring/writer.h"

namespace contprof {
namespace {

constexpr double kGaugeRecordBytes = 26;
constexpr Ticks kGaugeBurst = 40;  // records

}  // namespace

Gauge::Gauge(std::string name, double step, double share, const Ring& ring)
    : name_(std::move(name)), step_(step) {
  const Ticks window = ring.view().header().window;
  const auto lane = ring.view().geometry().lanes[index_of(Lane::kOverview)].bytes();
  const double records = share * static_cast<double>(lane) / kGaugeRecordBytes;
  cost_ = ticks_from_seconds(to_seconds(window) / records);
  longest_silence_ = std::max(window / 4, kTicksPerSecond);
}

bool Gauge::is_news(double value) const { return std::abs(value - written_.value) >= step_; }

void Gauge::note(Writer& writer, Ticks time, double value, bool at_once) {
  const Reading before = std::exchange(seen_, {time, value});
  const bool can_pay = paid_at_ - time < kGaugeBurst * cost_;
  const bool is_due = at_once || time - written_.time >= longest_silence_;
  if (!is_due && !(is_news(value) && can_pay)) return;
  // The last reading of a quiet stretch shows how late the change began.
  if (is_news(value) && before.time > written_.time && !is_news(before.value)) {
    write(writer, before);
  }
  write(writer, seen_);
}

void Gauge::write(Writer& writer, const Reading& reading) {
  written_ = reading;
  // Dumps are not paid for, however many there are.
  paid_at_ =
      std::min(std::max(paid_at_, reading.time) + cost_, reading.time + (kGaugeBurst + 2) * cost_);
  ArgsBuilder args;
  writer.add({.category = Category::kCounter,
              .start = reading.time,
              .end = reading.time,
              .name = writer.intern(Category::kCounter, name_),
              .args = {0, args.add("value", reading.value).bytes()}});
}

}  // namespace contprof
