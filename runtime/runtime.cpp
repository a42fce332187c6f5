#include "runtime/runtime.h"

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "recorder/exit_handler.h"
#include "recorder/log.h"
#include "recorder/ring/current.h"
#include "runtime/sources.h"
#include "triggers/dump_signal.h"

namespace contprof {
namespace {

// The rule that comes from options. Others count up from it, across forks too.
constexpr RuleId kRuleOfOptions = 0;
std::atomic<std::uint64_t> next_id{1};

// The program may change its directory later.
void make_absolute(std::string& path) {
  if (path.empty()) return;
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (!error) path = absolute;
  while (path.size() > 1 && path.back() == '/') path.pop_back();
}

}  // namespace

Runtime& Runtime::instance() {
  static Runtime* const runtime = [] {
    all_sources();  // so that the child finds them built
    pthread_atfork(nullptr, nullptr, after_fork);
    exit_handler.store([] { instance().stop(/*exiting=*/true); });
    run_exit_handler_sooner();
    return new Runtime;
  }();
  return *runtime;
}

// The parent's threads are gone and may have held any lock, so its objects are abandoned,
// not destroyed. The signal handler stays, so that a signal to the whole group kills nobody.
void Runtime::after_fork() {
  Runtime& runtime = instance();
  forget_current_ring_after_fork();
  if (runtime.session_ != nullptr) runtime.session_->ring().segment().abandon_after_fork();
  for (Source* source : all_sources()) source->after_fork();
  new (&runtime) Runtime;
}

void Runtime::start(const Settings& settings, const std::string& program,
                    const Exclusive& prepare) {
  if (is_disabled()) return;
  const std::lock_guard lifecycle(lifecycle_);
  const std::shared_ptr<Session> old = session();
  Options options = old != nullptr ? old->options() : options_from_environment();
  apply(settings, options);
  make_absolute(options.dump_dir);
  make_absolute(options.ring_dir);
  if (old != nullptr) {
    Options same_size = options;
    same_size.buffer_is_default = old->options().buffer_is_default;
    if (same_size == old->options()) return;
  }

  // Before the old one ends, so that a failure loses nothing.
  const auto fresh = std::make_shared<Session>(
      options, program.empty() ? program_invocation_short_name : program, old.get());
  if (old != nullptr) {
    end_session(/*exiting=*/false);
    say("start() has new options, so the recording begins again; rules are kept");
  }
  // Across a restart the handler stays, since a signal that found none would kill.
  set_dump_signal(options.dump_signal);
  try {
    if (prepare) prepare();
    fresh->activate();
  } catch (...) {
    fresh->finish(/*exiting=*/false);
    set_dump_signal(0);
    throw;
  }

  const std::lock_guard lock(mutex_);
  rules_[kRuleOfOptions] = options.rules;
  for (const auto& [id, rules] : rules_) fresh->monitor().set_rules(id, make_rules(rules));
  for (std::size_t i = 0; i < slow_tokens_.size(); ++i) fresh->monitor().expect_slow(true);
  session_ = fresh;
}

void Runtime::stop(bool exiting) {
  const std::lock_guard lifecycle(lifecycle_);
  const bool was_recording = session() != nullptr;
  end_session(exiting);
  // A signal meant for us should not kill a process on its way out, or a forked child.
  if (was_recording && !exiting) set_dump_signal(0);
  const std::lock_guard lock(mutex_);
  rules_.clear();
}

void Runtime::end_session(bool exiting) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Session> ending = std::move(session_);
  lock.unlock();
  if (ending != nullptr && !ending->finish(exiting)) {
    [[maybe_unused]] const auto* kept_for_the_stuck_thread = new std::shared_ptr<Session>(ending);
  }
}

void Runtime::restart_source(Source& source, const Exclusive& change) {
  const std::lock_guard lifecycle(lifecycle_);
  change();
  if (session() != nullptr) source.start();
}

RuleId Runtime::add_rules(const RuleOptions& options) {
  const RuleId id = next_id.fetch_add(1);
  if (is_disabled()) return id;
  const std::lock_guard lock(mutex_);
  if (session_ != nullptr) session_->monitor().set_rules(id, make_rules(options));
  rules_[id] = options;
  return id;
}

void Runtime::remove_rules(RuleId id) {
  const std::lock_guard lock(mutex_);
  if (rules_.erase(id) != 0 && session_ != nullptr) session_->monitor().set_rules(id, {});
}

std::uint64_t Runtime::enter_slow() {
  const std::lock_guard lock(mutex_);
  if (session_ != nullptr) session_->monitor().expect_slow(true);
  return *slow_tokens_.insert(next_id.fetch_add(1)).first;
}

void Runtime::leave_slow(std::uint64_t token) {
  const std::lock_guard lock(mutex_);
  if (slow_tokens_.erase(token) != 0 && session_ != nullptr) session_->monitor().expect_slow(false);
}

DumpResult Runtime::dump(std::string_view reason) {
  if (const auto current = session()) {
    return current->dumper().submit({"call", std::string(reason), now()});
  }
  if (!is_disabled()) say_once("no dump was written: this process has not called start()");
  std::promise<std::string> none;
  none.set_value({});
  return none.get_future().share();
}

std::string Runtime::stats() {
  const auto current = session();
  return current != nullptr ? current->stats() : R"({"running":false})";
}

std::shared_ptr<Session> Runtime::session() {
  const std::lock_guard lock(mutex_);
  return session_;
}

}  // namespace contprof
