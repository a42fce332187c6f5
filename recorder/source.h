#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace contprof {

// What a flush does about work that is still under way. To include it may lose its end, so that is
// for a hang, a crash and the end of a recording.
enum class Unfinished : bool { kLeave, kInclude };

// Something that writes events, through current_writer(). A source lives as long as the
// process does, since hooks that it gave to other libraries may still be called after stop().
//
// The runtime never calls start() and stop() at the same time. It calls flush(), release_held(),
// set_detail() and status() from any thread, at any time.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual std::string_view name() const = 0;
  // "on", or "off: " and the reason.
  virtual std::string status() const = 0;

  // A source that cannot work here says why in status(), and does not throw.
  virtual void start() = 0;
  // If `exiting`, other libraries' static objects may be gone already, so leave them alone.
  virtual void stop(bool exiting) = 0;
  // Stops it until start(), or until it is stopped for good.
  virtual void pause() { stop(/*exiting=*/false); }
  // Writes what it has held back. Returns by `deadline`, done or not.
  virtual void flush(Ticks /*deadline*/, Unfinished /*unfinished*/) {}
  // Adds what another library has to say, by name, to a dump. Returns by `deadline`, done or not.
  virtual void attach(std::map<std::string, std::string>& /*attachments*/, Ticks /*deadline*/) {}
  // The same for what has ended, so it disturbs nothing and can be called every second.
  virtual void release_held(Ticks /*deadline*/) {}
  // Switches ops or kernels on or off, at once or soon. That outlasts stop() and start().
  virtual void set_detail(bool /*on*/) {}
  // Whether it should be asked to do so only every few seconds.
  virtual bool is_slow_to_switch() const { return false; }
  // Whether it now has another library do work that the budget cannot see.
  virtual bool has_unmeasured_cost() const { return false; }
  // Runs in a forked child, where this source's threads are gone and its locks may be held.
  // Afterwards the source is stopped.
  virtual void after_fork() = 0;
};

}  // namespace contprof
