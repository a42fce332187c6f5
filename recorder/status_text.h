#pragma once

#include <mutex>
#include <new>
#include <string>
#include <utility>

namespace contprof {

// A source's status, which one thread sets while others read it.
class StatusText {
 public:
  explicit StatusText(std::string text) : text_(std::move(text)) {}

  std::string get() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }
  void set(std::string text) {
    const std::lock_guard lock(mutex_);
    text_ = std::move(text);
  }
  // The lock may be held, and the text half written, by a thread that the child lacks.
  void reset_after_fork() { new (this) StatusText("off: stopped"); }

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

}  // namespace contprof
