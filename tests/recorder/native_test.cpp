// Native stacks of real threads and processes.
#include <alloca.h>
#include <link.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <thread>

#include "recorder/ring/thread_names.h"
#include "recorder/sources/native_stacks/stacks.h"
#include "recorder/sources/native_stacks/symbols.h"
#include "tests/support/support.h"

#if defined(__x86_64__)

// It keeps its name and its own frame, and a sanitizer leaves that frame as it is.
#if defined(__clang__)
#define PLAIN_FRAME [[gnu::noinline, clang::no_sanitize("address", "thread")]]
#else
#define PLAIN_FRAME [[gnu::noipa, gnu::no_sanitize("address", "thread")]]
#endif

namespace contprof::test::stacks {
namespace {

struct Gate {
  int is_open = 0;
};

[[gnu::always_inline]] inline bool is_shut(Gate& gate) {
  return __atomic_load_n(&gate.is_open, __ATOMIC_RELAXED) == 0;
}
[[gnu::always_inline]] inline void wait_at(Gate& gate, const timespec* longest = nullptr) {
  syscall(SYS_futex, &gate.is_open, FUTEX_WAIT, 0, longest);
}
[[gnu::always_inline]] inline void keep(const void* value = nullptr) {
  asm volatile("" : : "r"(value) : "memory");
}

PLAIN_FRAME void inner_wait(Gate& gate) {
  while (is_shut(gate)) wait_at(gate);
}
PLAIN_FRAME void outer_wait(Gate& gate) {
  inner_wait(gate);
  keep();
}
PLAIN_FRAME void spin(Gate& gate) {
  while (is_shut(gate)) keep();
}
PLAIN_FRAME void recurse(Gate& gate, int depth) {
  depth > 0 ? recurse(gate, depth - 1) : inner_wait(gate);
  keep();
}
PLAIN_FRAME void wait_with_frame_pointer(Gate& gate) {
  char locals[200];
  keep(locals);
  keep(__builtin_frame_address(0));
  while (is_shut(gate)) wait_at(gate);
}
PLAIN_FRAME void wait_with_alloca(Gate& gate) {
  keep(alloca(100 + gate.is_open));
  while (is_shut(gate)) wait_at(gate);
}

// Waits in one place, but by two ways, and wakes all the time.
PLAIN_FRAME void nap(Gate& gate) {
  static const timespec kShort{0, 100'000};
  wait_at(gate, &kShort);
  keep();
}
template <int way>
PLAIN_FRAME void nap_by(Gate& gate, int depth) {
  char page[4096];  // so that each frame is copied at another time
  keep(page);
  depth > 0 ? nap_by<way>(gate, depth - 1) : nap(gate);
  keep();
}

class Worker {
 public:
  explicit Worker(const std::function<void(Gate&)>& body, const char* name = "worker")
      : thread_([this, body, name] {
          pthread_setname_np(pthread_self(), name);
          tid_ = this_thread_id();
          body(gate_);
        }) {
    REQUIRE(eventually([this] { return tid_ != 0; }));
  }
  ~Worker() {
    __atomic_store_n(&gate_.is_open, 1, __ATOMIC_RELAXED);
    syscall(SYS_futex, &gate_.is_open, FUTEX_WAKE, 1);
    thread_.join();
  }

  std::uint32_t tid() const { return tid_; }

 private:
  Gate gate_;
  std::atomic<std::uint32_t> tid_{0};
  std::thread thread_;
};

struct Stack {
  Flags flags = 0;
  std::string args;
  std::string text;  // outermost first, each function followed by ";"

  bool has(std::string_view part) const { return text.find(part) != std::string::npos; }
  bool calls(std::string_view outer, std::string_view inner) const {
    return has(outer) && has(inner) && text.find(outer) < text.rfind(inner);
  }
  bool is_cut() const { return (flags & kStackCut) != 0; }
};

std::optional<Stack> stack_in(const native_stacks::CapturedStacks& capture, std::uint32_t tid) {
  const auto thread = std::ranges::find(capture.threads, tid, &native_stacks::CapturedThread::tid);
  if (thread == capture.threads.end()) return std::nullopt;
  Stack stack{thread->flags, describe_args(thread->args), {}};
  for (const auto address : thread->addresses)
    stack.text += capture.frames.at(address).function + ";";
  return stack;
}

// Captures stacks until the thread has got as far as `function`.
Stack stack_with(std::string_view function, std::uint32_t tid,
                 const native_stacks::CaptureRequest& request = {}) {
  init_clock(/*allow_cycle_counter=*/true);
  Stack stack;
  const Ticks deadline = now() + seconds(30);
  while (!stack.has(function) && now() < deadline) {
    stack = stack_in(native_stacks::capture_stacks(request), tid).value_or(Stack());
  }
  INFO(stack.text);
  REQUIRE(stack.has(function));
  return stack;
}

class Child {
 public:
  explicit Child(const std::function<void(Gate&)>& body) : pid_(fork()) {
    if (pid_ != 0) return;
    alarm(120);
    Gate gate;
    body(gate);
    _exit(0);
  }
  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  Stack stack_with(std::string_view function) const {
    return stacks::stack_with(function, static_cast<std::uint32_t>(pid_), {pid_});
  }

 private:
  pid_t pid_;
};

TEST_CASE("native: a blocked thread's stack reaches the ring, and ours do not") {
  const TestRing ring;
  const Worker worker(outer_wait);
  const Worker ours(outer_wait, "contprof-test");
  stack_with("inner_wait", worker.tid());
  const Ticks asked_at = now();
  native_stacks::record_native_stacks(asked_at, /*running_too=*/false);

  const Collected recording = ring.read();
  const auto seen = [&](std::uint32_t tid) {
    return std::ranges::find(recording.events, tid, &KeptEvent::tid);
  };
  CHECK(seen(ours.tid()) == recording.events.end());
  CHECK(seen(this_thread_id()) == recording.events.end());
  REQUIRE(seen(worker.tid()) != recording.events.end());
  const KeptEvent& event = *seen(worker.tid());
  CHECK(event.category == Category::kNativeStack);
  CHECK(event.flags == 0);
  CHECK(describe_args(event.args).starts_with("thread=worker state=sleeping syscall=futex cpus="));
  REQUIRE(event.stack.size() > 3);
  CHECK(event.stack.rbegin()[0].starts_with("syscall /"));
  CHECK(event.stack.rbegin()[1].find("::inner_wait(contprof::test::") != std::string::npos);
  CHECK(event.stack.rbegin()[2].find("::outer_wait(") != std::string::npos);
  CHECK(event.stack.rbegin()[2].ends_with("/cpp-tests:0"));
}

TEST_CASE("native: an unknown frame pointer is worked out, or else the stack is cut") {
  const Worker fixed(wait_with_frame_pointer);
  const Stack whole = stack_with("wait_with_frame_pointer", fixed.tid());
  CHECK(whole.calls("_M_run", "wait_with_frame_pointer"));
  CHECK_FALSE(whole.is_cut());

  const Worker varying(wait_with_alloca);
  const Stack cut = stack_with("wait_with_alloca", varying.tid());
  CHECK(std::ranges::count(cut.text, ';') == 2);
  CHECK(cut.is_cut());
}

TEST_CASE("native: a deep stack keeps its innermost frames") {
  const Worker worker([](Gate& gate) { recurse(gate, 1000); });
  const Stack stack = stack_with("inner_wait", worker.tid());
  CHECK(std::ranges::count(stack.text, ';') == 256);
  CHECK(stack.is_cut());
}

TEST_CASE("native: a thread that wakes while it is read never gets a mixed stack") {
  const Worker worker([](Gate& gate) {
    while (is_shut(gate)) {
      nap_by<1>(gate, 30);
      nap_by<2>(gate, 30);
    }
  });
  for (int round = 0; round < 150; ++round) {
    const Stack stack = stack_in(native_stacks::capture_stacks({}), worker.tid()).value_or(Stack());
    INFO(stack.text);
    REQUIRE_FALSE((stack.has("nap_by<1>") && stack.has("nap_by<2>")));
    REQUIRE_FALSE(stack.is_cut());
  }
}

TEST_CASE("native: a hung thread may hold the loader's lock") {
  const Worker worker([](Gate& gate) {
    const auto hang = [](dl_phdr_info*, std::size_t, void* shut) {
      inner_wait(*static_cast<Gate*>(shut));
      return 1;
    };
    dl_iterate_phdr(hang, &gate);
  });
  CHECK(stack_with("inner_wait", worker.tid()).calls("dl_iterate_phdr", "inner_wait"));
}

TEST_CASE("native: one look takes only a part of a small ring, and counts the rest") {
  const TestRing ring;
  std::list<Worker> workers;
  for (int i = 0; i < 40; ++i) workers.emplace_back([](Gate& gate) { recurse(gate, 200); });
  const Worker known([](Gate& gate) {
    add_event(Category::kMark, "before");
    outer_wait(gate);
  });
  stack_with("inner_wait", known.tid());
  for (const Worker& worker : workers) stack_with("inner_wait", worker.tid());
  native_stacks::record_native_stacks(now(), /*running_too=*/false);

  const Collected recording = ring.read();
  CHECK(recording.lost("native_stack_missed") > 0);
  CHECK(recording.count("") + recording.lost("native_stack_missed") >= workers.size() + 1);
  CHECK(std::ranges::count(recording.events, known.tid(), &KeptEvent::tid) == 2);
}

// TSan holds a signal back, and delivers it with registers that no longer match the stack.
#if !defined(__SANITIZE_THREAD__)

std::atomic<int> urgent_signals{0};
void count_urgent(int /*signal*/) { ++urgent_signals; }

TEST_CASE("native: a running thread is interrupted only on request") {
  const Worker worker(spin);
  const Stack stack = stack_with("spin", worker.tid(), {.running_too = true});
  CHECK(stack.calls("_M_run", "spin"));
  CHECK(stack.flags == kOnCpu);

  const Stack in_peace = stack_in(native_stacks::capture_stacks({}), worker.tid()).value();
  CHECK(in_peace.text.empty());
  CHECK(in_peace.args.starts_with("thread=worker state=running cpus="));
  CHECK(succeeds_in_child([] {
    const Worker forked(spin);
    return !stack_with("spin", forked.tid(), {.running_too = true}).is_cut();
  }));
}

TEST_CASE("native: a running thread that blocks the signal is counted") {
  const Worker worker([](Gate& gate) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    spin(gate);
  });
  CHECK(
      eventually([] { return native_stacks::capture_stacks({.running_too = true}).missed == 1; }));
}

TEST_CASE("native: the program's handler gets its own signals, and none of ours") {
  CHECK(succeeds_in_child([] {
    static_cast<void>(std::signal(SIGURG, count_urgent));
    const Worker spinner(spin);
    int raised = 0;
    {
      const Worker raiser(
          [&raised](Gate& gate) {
            for (; is_shut(gate); ++raised) {
              static_cast<void>(std::raise(SIGURG));
              usleep(50);
            }
          },
          "contprof-raise");
      for (int i = 0; i < 10; ++i) stack_with("spin", spinner.tid(), {.running_too = true});
    }
    return raised > 0 && urgent_signals == raised && std::signal(SIGURG, SIG_DFL) == count_urgent;
  }));
}

PLAIN_FRAME void wait_in_handler(int /*signal*/) {
  Gate gate;
  inner_wait(gate);
  keep();
}
PLAIN_FRAME void fault_here(char* page) { *static_cast<volatile char*>(page) = 1; }
PLAIN_FRAME void jump_there(char* page) {
  reinterpret_cast<void (*)()>(page)();
  keep();
}

TEST_CASE("native: a crashed thread unwinds from its handler's stack to the fault") {
  for (const auto& [crash, name] :
       {std::pair(&fault_here, "fault_here"), std::pair(&jump_there, "jump_there")}) {
    const Child child([crash = crash](Gate& /*gate*/) {
      static std::array<char, 1 << 16> own_stack;
      const stack_t alternate{own_stack.data(), 0, own_stack.size()};
      sigaltstack(&alternate, nullptr);
      struct sigaction action {};
      action.sa_handler = wait_in_handler;
      action.sa_flags = SA_ONSTACK;
      sigaction(SIGSEGV, &action, nullptr);
      crash(static_cast<char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)));
    });
    const Stack stack = child.stack_with("inner_wait");
    INFO(stack.text);
    CHECK(stack.calls(name, kSignalFrameName));
    CHECK(stack.calls(kSignalFrameName, "wait_in_handler"));
    CHECK(stack.text.starts_with("_start;"));
  }
}

#endif

TEST_CASE("native: another process is read, also when it was stopped in its own code") {
  const Child waiting(outer_wait);
  CHECK(waiting.stack_with("inner_wait").calls("main;", "outer_wait"));
  const native_stacks::NativeStackSet capture = native_stacks::read_native_stacks(waiting.pid());
  CHECK(capture.missed == 0);
  CHECK(capture.threads.at(0).frames.back().function == "syscall");

  const Child spinning(spin);
  Stack stack;
  REQUIRE(eventually([&] {
    kill(spinning.pid(), SIGCONT);
    usleep(1000);
    kill(spinning.pid(), SIGSTOP);
    waitpid(spinning.pid(), nullptr, WUNTRACED);
    stack =
        stack_in(native_stacks::capture_stacks({spinning.pid()}), spinning.pid()).value_or(Stack());
    return stack.has("spin");
  }));
  CHECK(stack.args.find("state=stopped cpus=") != std::string::npos);
}

TEST_CASE("native: a process that cannot be read gives the reason") {
  const native_stacks::NativeStackSet gone = native_stacks::read_native_stacks(1 << 30);
  CHECK(gone.missed == 1);
  CHECK(gone.why_missed.find("No such file") != std::string::npos);

  const Child secret([](Gate& gate) {
    prctl(PR_SET_DUMPABLE, 0);
    inner_wait(gate);
  });
  CHECK(succeeds_in_child([&secret] {
    constexpr uid_t kNobody = 65534;
    return (getuid() != 0 || setuid(kNobody) == 0) && eventually([&secret] {
             const native_stacks::NativeStackSet capture =
                 native_stacks::read_native_stacks(secret.pid());
             return capture.threads.empty() && capture.missed > 0 &&
                    capture.why_missed.find("CAP_SYS_PTRACE") != std::string::npos;
           });
  }));
}

TEST_CASE("native: any bytes as a stack end the unwinding") {
  const Worker worker(outer_wait);
  stack_with("inner_wait", worker.tid());
  std::vector<native_stacks::Word> code;
  for (const auto& [address, frame] : native_stacks::capture_stacks({}).frames)
    code.push_back(address + 1);
  const native_stacks::TargetProcess process(0);
  native_stacks::Modules modules(process);
  native_stacks::Unwinder unwinder(modules);
  Random random(1);
  const auto any_word = [&](native_stacks::Word /*address*/) {
    const native_stacks::Word near = random.below(2) == 0 ? 0 : random.below(1 << 16);
    return random.below(16) == 0 ? random.any_size() : code[random.below(code.size())] + near;
  };
  std::size_t frames = 0;
  for (int round = 0; round < 2000; ++round) {
    native_stacks::Registers registers;
    registers[native_stacks::kStackPointer] = random.any_size();
    registers[native_stacks::kProgramCounter] = any_word(0);
    const std::size_t found = unwinder.unwind(registers, any_word).addresses.size();
    REQUIRE(found <= 256);
    frames += found;
  }
  CHECK(frames > 4000);
}

TEST_CASE("native: a long name loses its nested arguments") {
  CHECK(native_stacks::readable_symbol("read") == "read");
  CHECK(native_stacks::readable_symbol("_ZN2at3addEi") == "at::add(int)");
  const std::string type = "200" + std::string(200, 'T');
  CHECK(native_stacks::readable_symbol("_ZN2at3runI1AI" + type + "EEEvi") ==
        "void at::run<A<...> >(int)");
  CHECK(native_stacks::readable_symbol("_ZN2atlsE" + type) == "at::operator<<(...)");
}

}  // namespace
}  // namespace contprof::test::stacks

#endif
