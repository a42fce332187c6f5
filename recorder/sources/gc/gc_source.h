// The GcSource records the interpreter's garbage collections, of which its callback tells it.
#pragma once

#include <atomic>
#include <cstdint>

#include "recorder/source.h"

namespace contprof {

class GcSource final : public Source {
 public:
  enum class Callback : std::uint8_t { kNone, kInstalled, kRemoved };

  static GcSource& instance();

  void set_wanted(bool wanted) { wanted_.store(wanted); }
  void set_callback(Callback state) { callback_.store(state); }
  bool is_started() const { return started_.load(std::memory_order_relaxed); }

  // On the collecting thread. The interpreter runs one collection at a time.
  void begin_collection(std::int64_t generation) const;
  static void end_collection(std::int64_t collected);

  std::string_view name() const override { return "gc"; }
  std::string status() const override;
  void start() override { started_.store(wanted_.load()); }
  void stop(bool /*exiting*/) override { started_.store(false); }
  void after_fork() override { started_.store(false); }

 private:
  std::atomic<bool> wanted_{true};
  std::atomic<bool> started_{false};
  std::atomic<Callback> callback_{Callback::kNone};
};

}  // namespace contprof
