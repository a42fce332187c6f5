#include "triggers/storage/dump_command.h"

#include <unistd.h>

#include <system_error>
#include <utility>

#include "base/log.h"

namespace contprof {
namespace {

constexpr std::size_t kMostRunning = 4;
constexpr std::size_t kMostWaitingPaths = 64;
constexpr Ticks kLongestCommand = 600 * kTicksPerSecond;

// The path stays an argument, so nothing in it can be taken for shell syntax.
std::string script_for(std::string command) {
  constexpr std::string_view kPath = R"("$1")";
  for (const std::string_view placeholder : {R"("{path}")", "'{path}'", "{path}"}) {
    for (std::size_t at = 0; (at = command.find(placeholder)) != std::string::npos;) {
      command.replace(at, placeholder.size(), kPath);
    }
  }
  const bool uses_path =
      command.find("$1") != std::string::npos || command.find("${1") != std::string::npos;
  return uses_path ? command : command + " " + std::string(kPath);
}

}  // namespace

DumpCommand::DumpCommand(const std::string& command) {
  const std::size_t last = command.find_last_not_of(" \t\r\n");
  if (last == std::string::npos) return;
  script_ = script_for(command.substr(0, last + 1));
  // An uploader in Python would be recorded too, and its dumps uploaded.
  environment_.emplace_back("CONTPROF_DISABLE=1");
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("CONTPROF_DISABLE="))
      environment_.emplace_back(*entry);
  }
}

void DumpCommand::run_for(const std::string& path) {
  if (script_.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    if (waiting_.size() < kMostWaitingPaths) {
      waiting_.push_back(path);
    } else {
      say_once("on_dump is being skipped for some dumps: it is slower than they come");
    }
  }
  poll();
}

bool DumpCommand::poll() {
  const std::lock_guard lock(mutex_);
  running_.remove_if([this](Running& running) {
    const std::optional<int> status = running.process->poll();
    const bool is_late = now() > running.deadline;
    if (!status && is_late) running.process->kill();
    if (!status) return false;
    report(*status == 0 ? ""
           : is_late    ? "it was killed after 10 minutes"
                        : "it ended with status " + std::to_string(*status));
    return true;
  });
  for (; !waiting_.empty() && running_.size() < kMostRunning; waiting_.pop_front()) {
    try {
      running_.push_back(
          {std::make_unique<DetachedProcess>(script_, waiting_.front(), environment_),
           now() + kLongestCommand});
    } catch (const std::system_error& error) {
      report(error.what());
    }
  }
  return !running_.empty();
}

void DumpCommand::wait_until(Ticks deadline) {
  while (poll() && now() < deadline) usleep(10'000);
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) return;
  say("on_dump was not run for the last " + std::to_string(waiting_.size()) +
      " dumps, as the recorder is stopping");
}

void DumpCommand::report(const std::string& failure) {
  if (failure == std::exchange(last_failure_, failure) || failure.empty()) return;
  say("the on_dump command failed: " + failure + "; the dump is kept");
}

}  // namespace contprof
