#include "runtime/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>

#include "base/background.h"
#include "base/dynamic_library.h"
#include "base/log.h"
#include "base/own_files.h"
#include "recorder/ring/current.h"
#include "recorder/ring/thread_names.h"
#include "runtime/sources.h"
#include "triggers/signals/dump_signal.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {
namespace {

// These outlast a session, since one begins before the last has ended.
void start_service_threads() {
  start_stderr_writer();
  start_spawner();
}

void stop_service_threads() {
  stop_spawner();
  stop_stderr_writer();
}

// It counts on across forks.
std::atomic<std::uint64_t> next_id{kRulesOfOptions + 1};

}  // namespace

Runtime& Runtime::instance() {
  static Runtime* const runtime = [] {
    all_sources();  // so that the child finds them built
    pthread_atfork(nullptr, nullptr, after_fork);
    exit_handler.store([] { instance().stop(Ending::kExit); });
    run_exit_handler_sooner();
    static_cast<void>(std::at_quick_exit([] { instance().stop_in_haste(); }));
    return new Runtime;
  }();
  return *runtime;
}

// The parent's threads are gone and may have held any lock, so its objects are abandoned,
// not destroyed. The signal handler stays, and tells the job until there is a ring here.
void Runtime::after_fork() {
  Runtime& runtime = instance();
  const ForkState* inherited = runtime.published_.load();
  forget_current_ring_after_fork(inherited != nullptr && inherited->options ? start_in_child
                                                                            : nullptr);
  forget_fatal_signals_after_fork();
  reset_dump_signal_after_fork();
  forget_spawner_after_fork();
  UnsharedDescriptor::close_all_after_fork();
  for (Source* source : all_sources()) source->after_fork();
  new (&runtime) Runtime;
  if (inherited != nullptr) runtime.state_ = *inherited;
  runtime.published_.store(inherited);
}

void Runtime::start_in_child() noexcept {
  Runtime& runtime = instance();
  try {
    // Whoever holds this is starting or stopping already, and may be this very thread.
    const std::unique_lock lifecycle(runtime.lifecycle_, std::try_to_lock);
    if (lifecycle && runtime.session() == nullptr) runtime.start_locked({}, {}, {});
  } catch (const std::exception& error) {
    say(std::string("a forked process is not recorded: ") + error.what());
    set_current_ring(nullptr);
  }
}

void Runtime::publish_for_fork() { delete published_.exchange(new ForkState(state_)); }

Options Runtime::options() {
  const std::lock_guard lock(mutex_);
  Options options = state_.options ? *state_.options : options_from_environment();
  options.is_helper = state_.is_helper;
  return options;
}

void Runtime::start(const Settings& settings, const std::string& program,
                    const Exclusive& prepare) {
  const std::lock_guard lifecycle(lifecycle_);
  start_locked(settings, program, prepare);
}

void Runtime::start_locked(const Settings& settings, const std::string& program,
                           const Exclusive& prepare) {
  if (is_disabled()) return;
  const std::shared_ptr<Session> old = session();
  Options wanted = options();
  apply(settings, wanted);
  note_chosen(settings);
  make_paths_absolute(wanted);
  init_clock(wanted.allow_cycle_counter);
  if (wanted.job.empty()) wanted.job = id_text(random_id());
  bool has_new_options = false;
  if (old != nullptr) {
    Options same = old->options();
    same.buffer_is_default = wanted.buffer_is_default;
    if (same == wanted) return;
    same.is_helper = wanted.is_helper;
    has_new_options = same != wanted;
  }

  std::unique_lock lock(mutex_);
  if (!program.empty()) state_.program = program;
  if (prepare) state_.prepare = prepare;
  const ForkState state = state_;
  lock.unlock();
  // Before the old one ends, so that a failure loses nothing.
  std::shared_ptr<Session> fresh;
  try {
    start_service_threads();
    fresh = std::make_shared<Session>(
        wanted, state.program.empty() ? program_invocation_short_name : state.program, old.get());
  } catch (...) {
    if (old == nullptr) stop_service_threads();
    throw;
  }
  end_session(Ending::kStop);
  if (has_new_options)
    say("start() has new options, so the recording begins again; rules are kept");
  // Across a restart the handler stays, since a signal that found none would kill.
  set_dump_signal(wanted.dump_signal, wanted.job);
  try {
    if (state.prepare) state.prepare();
    fresh->activate(
        [this, &session = *fresh](const auto& words) { return execute_command(session, words); });
    if (store_) fresh->ranks().connect(*store_);
  } catch (...) {
    fresh->finish(Ending::kStop);
    give_up_dump_signal();
    stop_service_threads();
    throw;
  }

  lock.lock();
  state_.options = wanted;
  state_.rules[kRulesOfOptions] = wanted.rules;
  publish_for_fork();
  for (const auto& [id, rules] : state_.rules) fresh->monitor().set_rules(id, make_rules(rules));
  for (std::size_t i = 0; i < slow_tokens_.size(); ++i) fresh->monitor().expect_slow(true);
  for (const auto& [tid, name] : std::exchange(early_thread_names_, {})) {
    set_thread_name(fresh->ring().view(), tid, name);
  }
  if (!slow_tokens_.empty()) fresh->ranks().set_slow(true);
  session_ = fresh;
}

void Runtime::stop(Ending ending) {
  const std::lock_guard lifecycle(lifecycle_);
  const bool was_recording = session() != nullptr;
  end_session(ending);
  stop_service_threads();
  set_current_ring(nullptr);
  // A signal meant for us should not kill a process on its way out, or a forked child.
  if (was_recording && ending == Ending::kStop) give_up_dump_signal();
  const std::lock_guard lock(mutex_);
  state_.options.reset();
  state_.chosen.clear();
  state_.rules.clear();
  publish_for_fork();
}

void Runtime::stop_in_haste() noexcept {
  constexpr Ticks kTimeInHaste = 3 * kTicksPerSecond;
  const std::shared_ptr<Session> current = session();
  if (current == nullptr) return;
  wait_while_dying();
  current->note_end(kEndedBeforeDump);
  try {
    // Never destroyed: it may be stuck behind a disk or another thread's stop().
    auto* stopper = new BackgroundThread;
    stopper->start(
        "contprof-stop", [this](BackgroundThread& /*self*/) { stop(Ending::kExit); },
        Files::kPrograms);
    if (stopper->stop_by(now() + kTimeInHaste)) delete stopper;
  } catch (const std::exception& error) {
    say(std::string("the recorder was not stopped: ") + error.what());
  }
}

void Runtime::end_session(Ending ending) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Session> old = std::move(session_);
  lock.unlock();
  if (old != nullptr && !old->finish(ending)) {
    [[maybe_unused]] const auto* kept_for_the_stuck_thread = new std::shared_ptr<Session>(old);
  }
}

void Runtime::restart_source(Source& source, const Exclusive& change) {
  const std::lock_guard lifecycle(lifecycle_);
  change();
  const auto current = session();
  if (current == nullptr || current->is_paused()) return;
  source.start();
  current->control_thread().publish();
}

void Runtime::set_helper(bool is_helper) {
  const std::lock_guard lifecycle(lifecycle_);
  std::unique_lock lock(mutex_);
  state_.is_helper = is_helper;
  publish_for_fork();
  lock.unlock();
  if (session() != nullptr) start_locked({}, {}, {});
}

void Runtime::share_files(const std::string& user) {
  const std::lock_guard lifecycle(lifecycle_);
  if (!share_programs_files() || session() == nullptr) return;
  end_session(Ending::kStop);
  stop_service_threads();
  say(user + " has been imported, so the recording begins again; rules are kept");
  start_locked({}, {}, {});
}

void Runtime::set_store(const std::optional<JobStore>& store) {
  const std::lock_guard lifecycle(lifecycle_);
  store_ = store;
  if (const auto current = session())
    store ? current->ranks().connect(*store) : current->ranks().disconnect();
}

void Runtime::name_thread(std::uint32_t tid, const std::string& name) {
  constexpr std::size_t kMostRemembered = 256;
  if (const Ring* ring = current_ring()) return set_thread_name(ring->view(), tid, name);
  if (!is_recording()) return;
  const std::lock_guard lock(mutex_);
  if (early_thread_names_.size() < kMostRemembered) early_thread_names_[tid] = name;
}

DumpResult Runtime::dump(DumpRequest request) {
  if (session() == nullptr && is_recording()) detail::ask_for_ring();
  request.time = now();
  if (const auto current = session()) {
    if (request.kind == TriggerKind::kCrash)
      request.incident = current->monitor().join({request.time, request.time});
    return current->dumper().submit(std::move(request));
  }
  if (!is_disabled()) say_once("no dump was written: this process has not called start()");
  return no_dump();
}

std::string Runtime::stats() {
  const auto current = session();
  return current != nullptr ? current->stats() : R"({"running":false})";
}

std::shared_ptr<Session> Runtime::session() {
  const std::lock_guard lock(mutex_);
  return session_;
}

// The rest change a recorder that keeps its ring: its options, rules and expect_slow().

void Runtime::note_chosen(const Settings& settings) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, value] : settings) state_.chosen.insert(name);
  publish_for_fork();
}

Settings Runtime::suggest(Settings settings) {
  const std::lock_guard lifecycle(lifecycle_);
  std::unique_lock lock(mutex_);
  for (const std::string& name : state_.chosen) settings.erase(name);
  if (session_ == nullptr) return settings;
  Options wanted = session_->options();
  apply_to_options(settings, wanted);
  state_.options = wanted;
  publish_for_fork();
  lock.unlock();
  session()->change(wanted);
  return settings;
}

std::string Runtime::execute_command(Session& session, const std::vector<std::string>& words) {
  // Whoever holds the lock may be stopping, and waiting for this very thread.
  std::unique_lock lifecycle(lifecycle_, std::defer_lock);
  while (!lifecycle.try_lock()) {
    if (session.control_thread().stopping()) throw std::runtime_error("the recorder is stopping");
    usleep(1000);
  }
  const ControlCommand change = parse_change(words);
  Options wanted = session.options();
  apply_to_options(change.settings, wanted);
  note_chosen(change.settings);

  std::unique_lock lock(mutex_);
  RuleSets rules = state_.rules;
  apply_to_rules(change.settings, next_id.fetch_add(1), rules);
  for (const auto& [id, set] : rules) {
    if (set != state_.rules[id]) session.monitor().set_rules(id, make_rules(set));
  }
  wanted.rules = rules[kRulesOfOptions];
  state_.rules = rules;
  state_.options = wanted;
  publish_for_fork();
  lock.unlock();

  session.change(wanted);
  if (change.paused) session.set_paused(*change.paused);
  return describe_state(session.is_paused(), rules, statuses_of(all_sources()));
}

RuleId Runtime::add_rules(const RuleOptions& options) {
  const RuleId id = next_id.fetch_add(1);
  if (is_disabled()) return id;
  const std::lock_guard lock(mutex_);
  if (session_ != nullptr) session_->monitor().set_rules(id, make_rules(options));
  state_.rules[id] = options;
  publish_for_fork();
  return id;
}

void Runtime::remove_rules(RuleId id) {
  const std::lock_guard lock(mutex_);
  if (state_.rules.erase(id) != 0 && session_ != nullptr) session_->monitor().set_rules(id, {});
  publish_for_fork();
}

std::uint64_t Runtime::enter_slow() {
  const std::lock_guard lock(mutex_);
  if (session_ != nullptr) {
    session_->monitor().expect_slow(true);
    session_->ranks().set_slow(true);
  }
  return *slow_tokens_.insert(next_id.fetch_add(1)).first;
}

void Runtime::leave_slow(std::uint64_t token) {
  const std::lock_guard lock(mutex_);
  if (slow_tokens_.erase(token) == 0 || session_ == nullptr) return;
  session_->monitor().expect_slow(false);
  session_->ranks().set_slow(!slow_tokens_.empty());
}

}  // namespace contprof
