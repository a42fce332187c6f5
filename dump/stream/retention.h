// A Retention keeps the stream files in a folder, those of other processes included, within their
// limits. The processes share no lock: each leaves room for what all may write before they scan
// again.
#pragma once

#include <cstdint>
#include <string>

namespace contprof {

struct StreamSettings {
  std::string folder;
  std::uint64_t max_bytes = 0;
  double max_age_s = 0;
  unsigned mode = 0600;

  bool operator==(const StreamSettings&) const = default;
};

class Retention {
 public:
  explicit Retention(StreamSettings settings) : settings_(std::move(settings)) {}

  const StreamSettings& settings() const { return settings_; }
  // When a file should give way to the next, so that deleting one takes little away.
  std::uint64_t file_bytes() const;
  std::int64_t file_ns() const;

  // Call it before each write.
  void make_room(std::uint64_t bytes);
  // Files do not grow old because the wall clock jumps ahead.
  void note_clock_step(std::int64_t ns);

  std::uint64_t deleted() const { return deleted_; }

 private:
  std::uint64_t bytes_between_scans() const;
  std::int64_t expiry_ns(std::int64_t wall_ns);
  bool trim_some(std::uint64_t incoming);

  StreamSettings settings_;
  std::uint64_t allowance_ = 0;    // what may be written before the next scan
  std::int64_t next_scan_ns_ = 0;  // on the monotonic clock, like `stepped_at_ns_`
  std::int64_t stepped_at_ns_ = 0;
  std::int64_t stepped_ahead_ns_ = 0;
  std::uint64_t deleted_ = 0;
};

}  // namespace contprof
