// What the suites share.
#pragma once

#define DOCTEST_CONFIG_SUPER_FAST_ASSERTS  // they compile much faster
#include <doctest/doctest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "dump/events.h"
#include "recorder/ring/current.h"

namespace contprof::test {

inline constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;

constexpr Ticks ms(double count) { return ticks_from_ms(count); }
constexpr Ticks seconds(double count) { return ticks_from_seconds(count); }

// SplitMix64: the same numbers with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next();
  std::uint64_t below(std::uint64_t limit) { return next() % limit; }
  // Each length in bits is equally likely.
  std::uint64_t any_size();
  std::string bytes(std::size_t longest);

 private:
  std::uint64_t state_;
};

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  // The paths of its files that end in `suffix`.
  std::vector<std::string> files(std::string_view suffix = {}) const;

 private:
  std::string path_;
};

// An Event that owns its text.
struct KeptEvent {
  Section section = Section::kOpen;
  Category category = Category::kOp;
  Flags flags = 0;
  std::uint32_t tid = 0;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::uint64_t number = 0;
  std::string name;
  std::string args;
  std::vector<std::string> stack;  // "function file:line"

  bool operator==(const KeptEvent&) const = default;
};

struct Collected {
  std::vector<KeptEvent> events;
  RecordingInfo info;

  std::size_t count(std::string_view name) const;
  // Fails the test unless there is exactly one.
  KeptEvent only(std::string_view name) const;
  std::uint64_t lost(const std::string& name) const { return info.coverage.lost.at(name); }
  std::uint64_t lost() const;
};

Collected collect(EventSource& source);
// `source` as the bytes of a dump, and a file without a name that holds such bytes.
std::string dump_bytes(EventSource& source);
FileDescriptor file_with(std::string_view bytes);
Collected read_dump(const std::string& path);

// The smallest ring there is, and the process's current one while it lives.
class TestRing {
 public:
  explicit TestRing(Ticks window = seconds(300));
  TestRing(const TestRing&) = delete;
  TestRing& operator=(const TestRing&) = delete;
  ~TestRing();

  Ring* operator->() const { return ring_.get(); }
  Collected read() const;
  double laps(Lane lane) const;

 private:
  TempDir folder_;
  std::shared_ptr<Ring> ring_;
};

// Writes an event that ends now, from this thread.
void add_event(Category category, std::string_view name, Ticks duration = 0,
               std::uint64_t number = 0);

void on_another_thread(const std::function<void()>& body);
// Polls. False only after far longer than the slowest machine needs.
bool eventually(const std::function<bool()>& condition);
// True if `body`, run in a forked child, returns true without crashing or hanging.
bool succeeds_in_child(const std::function<bool()>& body);

}  // namespace contprof::test
