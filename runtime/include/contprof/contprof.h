// This is contprof for C++, a flight recorder that keeps the last minutes of a program in a ring of
// fixed size, and writes them to a file when something goes wrong.
//
// Everything here may be called from any thread, but not from a signal handler. Until
// start(), nothing is recorded. A forked child takes a ring of its own at its first event, and
// should call stop() before _exit() or exec, or that ring will pass for a killed process's.
//
// Not guaranteed: that every event is kept. What is lost is counted, in stats() and in dumps.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#pragma GCC visibility push(default)
namespace contprof {
inline namespace v1 {

// Options by name, as people type them: {{"buffer", "64MiB"}, {"window", "90s"}}. Those left
// out come from the environment (CONTPROF_BUFFER), or else have their defaults.
using Settings = std::map<std::string, std::string>;

// Throws std::invalid_argument for a wrong option, and std::system_error if there is no room
// for the ring. While recording, it starts afresh if an option changes, and else does nothing.
void start(const Settings& settings = {});
// Writes any dump that is due, drops the rules and frees the ring. Runs at exit too.
void stop();

struct LatencyRule {
  double latency_ms = 0;
  std::string span{};  // a name or a shell wildcard; empty for all
  double after_s = 1;
  double cooldown_s = 60;
};

// Open work that has not advanced: its thread has recorded nothing for this long. An open step
// may be the one that a finished loop left behind, so put a Span in the loop.
struct StallRule {
  double stall_s = 0;
  std::string span{};
};

// A collective that has not completed. It takes the place of the default limit of 60 s.
struct CollectiveTimeoutRule {
  double collective_timeout_s = 60;
};

// Work that takes this many times as long as is usual for its name.
struct OutlierRule {
  double outliers = 5;
  std::string span{};
  double after_s = 1;
  double cooldown_s = 60;
};

// This percentage of the memory limit is in use, or steady growth is heading for it.
struct MemoryRule {
  double memory = 90;
  double cooldown_s = 60;
};

// Steps or spans have lastingly become this many percent slower.
struct SlowdownRule {
  double slowdown = 10;
  std::string span{};
  double cooldown_s = 60;
};

// Stalls, outliers, slowdowns, memory and counters that are not finite, with no limit to choose.
struct AutoRule {};

class TriggerHandle {
 public:
  explicit TriggerHandle(std::uint64_t id) : id_(id) {}
  void remove() const;

 private:
  std::uint64_t id_;
};

// Starts the recorder if needed, and throws as start() does.
TriggerHandle trigger_on(const LatencyRule& rule);
TriggerHandle trigger_on(const StallRule& rule);
TriggerHandle trigger_on(const CollectiveTimeoutRule& rule);
TriggerHandle trigger_on(const OutlierRule& rule);
TriggerHandle trigger_on(const MemoryRule& rule);
TriggerHandle trigger_on(const SlowdownRule& rule);
TriggerHandle trigger_on(const AutoRule& rule);

// Returns once the file is complete. If there is none, a line on stderr says why.
std::optional<std::filesystem::path> dump(std::string_view reason = {});
// The result is JSON.
std::string stats();

struct Arg {
  template <typename T>
  Arg(std::string_view name, const T& item) : key(name) {
    if constexpr (std::is_same_v<T, bool>) {
      value = item;
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<std::int64_t>(item);
    } else if constexpr (std::is_floating_point_v<T>) {
      value = static_cast<double>(item);
    } else {
      value = std::string_view(item);
    }
  }

  std::string_view key;
  std::variant<bool, std::int64_t, double, std::string_view> value;
};
using Args = std::initializer_list<Arg>;

// A range of time, from construction to end() or destruction, which may be on another thread.
// It copies its name and arguments.
class Span {
 public:
  explicit Span(std::string_view name, Args args = {}) noexcept;
  Span(Span&& other) noexcept;
  Span& operator=(Span&& other) noexcept;
  ~Span() { end(); }

  void end() noexcept;

 private:
  std::array<std::uint64_t, 4> state_{};
  // Only what the ring cannot keep while the span is open.
  std::string name_;
  std::string args_;
};

// Ends this thread's iteration and begins its next.
void step() noexcept;
// A latency that was measured elsewhere. Rules see it.
void observe(std::string_view name, double ms, Args args = {}) noexcept;
void mark(std::string_view name, Args args = {}) noexcept;
void counter(std::string_view name, double value) noexcept;

// While one exists, time does not count against any rule.
class ExpectSlow {
 public:
  ExpectSlow();
  ExpectSlow(const ExpectSlow&) = delete;
  ExpectSlow& operator=(const ExpectSlow&) = delete;
  ~ExpectSlow();

 private:
  std::uint64_t token_;
};

}  // namespace v1
}  // namespace contprof
#pragma GCC visibility pop
