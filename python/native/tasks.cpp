#include "python/native/tasks.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <unordered_map>
#include <vector>

#include "python/native/cpython.h"
#include "recorder/ring/current.h"
#include "recorder/ring/writer.h"
#include "recorder/sources/python/task_table.h"

namespace contprof {
namespace {

// The next two call only C, so that they are safe wherever a span is, torch.compile's regions
// included. They need the GIL, and leave no error set.

// A new reference. Null until the program has imported asyncio.
PyObject* from_asyncio(const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "_asyncio");
  if (module == nullptr) return nullptr;
  PyObject* found = PyObject_GetAttrString(module, name);
  if (found == nullptr) PyErr_Clear();
  return found;
}

// Null outside an event loop.
Owned running_loop() {
  static std::atomic<PyObject*> get_loop{nullptr};
  if (get_loop.load() == nullptr) get_loop.store(from_asyncio("_get_running_loop"));
  PyObject* function = get_loop.load();
  if (function == nullptr) return nullptr;
  Owned loop(PyObject_CallNoArgs(function));
  if (!loop) PyErr_Clear();
  if (loop.get() == Py_None) loop.reset();
  return loop;
}

// A task's spans and those of the tasks that started it, outermost first. Some may have ended.
struct TaskSpans {
  const void* context = nullptr;
  std::uint64_t epoch = 0;
  std::array<OpenRef, 13> refs;  // then empty ones
};

PyObject* task_spans_variable = nullptr;
// Copies of that variable by context, for ops, which run without the GIL. A task whose copy was
// displaced is unknown until its next event.
std::array<Published<TaskSpans>, 1021> spans_by_context;

Published<TaskSpans>& copy_for(const void* context) {
  return spans_by_context[reinterpret_cast<std::uintptr_t>(context) % spans_by_context.size()];
}

// Drops the spans that have ended, and returns how many are left.
std::size_t advance_all(Ring& ring, TaskSpans& spans) {
  std::size_t count = 0;
  const Ticks time = now();
  for (OpenRef& place : spans.refs) {
    const OpenRef ref = std::exchange(place, {});
    if (!ref || spans.epoch != attached_epoch() || !ring.open().is_open(ref)) continue;
    ring.open()[ref.index].advanced.store(time, kRelaxed);
    spans.refs[count++] = ref;
  }
  spans.epoch = attached_epoch();
  return count;
}

// Null unless tasks are being told apart, and this could be one.
const void* running_context() {
  return tasks_matter.load(kRelaxed) ? PyThreadState_Get()->context : nullptr;
}

TaskSpans spans_of_running_task(const void* context) {
  TaskSpans spans;
  PyObject* value = nullptr;
  if (PyContextVar_Get(task_spans_variable, nullptr, &value) != 0) PyErr_Clear();
  if (value != nullptr && PyBytes_Check(value) && PyBytes_GET_SIZE(value) == sizeof spans) {
    std::memcpy(static_cast<void*>(&spans), PyBytes_AS_STRING(value), sizeof spans);
  }
  Py_XDECREF(value);
  spans.context = context;
  return spans;
}

Owned running_task() {
  static PyObject* tasks = nullptr;  // a dict by loop, or from 3.12 a function of the loop
  if (tasks == nullptr) {
    tasks = from_asyncio(PY_MINOR_VERSION < 12 ? "_current_tasks" : "current_task");
    if (tasks == nullptr) return nullptr;
  }
  const bool is_dict = PyDict_Check(tasks);
  if (is_dict && PyDict_Size(tasks) == 0) return nullptr;
  const Owned loop = running_loop();
  if (!loop) return nullptr;
  Owned task(is_dict ? Py_XNewRef(PyDict_GetItem(tasks, loop.get()))
                     : PyObject_CallOneArg(tasks, loop.get()));
  if (task.get() == Py_None) task.reset();
  return task;
}

class KnownTasks {
 public:
  static KnownTasks& instance() {
    static auto* const tasks = new KnownTasks;
    return *tasks;
  }

  TaskTicket join(PyObject* task, std::uint64_t epoch, std::uint32_t tid, Ticks time) {
    Known* known = find_or_add(task);
    if (known == nullptr) return {};
    const PyThreadState* state = PyThreadState_Get();
    ++known->open_spans;
    if (!known->place || known->facts.epoch != epoch || known->facts.tid != tid) {
      known->facts.epoch = epoch;
      known->facts.since = time;
      known->facts.tid = tid;
      known->facts.thread_state = reinterpret_cast<Address>(state);
      known->facts.context = reinterpret_cast<Address>(state->context);
      show(*known);
    }
    return {known->facts.id, task};
  }

  void leave(const TaskTicket& ticket) {
    const auto found = tasks_.find(ticket.task);
    if (found == tasks_.end() || found->second.facts.id != ticket.id) return;
    if (--found->second.open_spans == 0) hide(found->second);
  }

 private:
  struct Known {
    Owned weak_reference;  // tells a task from a later one at its address
    TaskFacts facts;
    std::size_t open_spans = 0;
    std::optional<std::uint32_t> place;

    bool lives() const {
      return reinterpret_cast<PyWeakReference*>(weak_reference.get())->wr_object != Py_None;
    }
  };

  KnownTasks() { free_places_.reserve(TaskTable::kPlaces); }

  Known* find_or_add(PyObject* task) {
    if (const auto found = tasks_.find(task); found != tasks_.end() && found->second.lives()) {
      return &found->second;
    }
    // These can collect garbage, and so run any code. Nothing of ours is in hand meanwhile.
    static PyObject* coroutine_name = nullptr;
    if (coroutine_name == nullptr) coroutine_name = PyUnicode_InternFromString("_coro");
    Owned weak_reference(coroutine_name != nullptr ? PyWeakref_NewRef(task, nullptr) : nullptr);
    if (!weak_reference) return nullptr;
    const Owned coroutine(PyObject_GetAttr(task, coroutine_name));

    if (tasks_.size() >= forget_at_) forget_the_dead();
    Known& known = tasks_[task];
    if (known.weak_reference && known.lives()) return &known;
    hide(known);
    const TaskFacts facts{.id = ++last_id_,
                          .task = reinterpret_cast<Address>(task),
                          .weak_reference = reinterpret_cast<Address>(weak_reference.get()),
                          .coroutine = reinterpret_cast<Address>(coroutine.get())};
    known = {std::move(weak_reference), facts, 0, std::nullopt};
    return &known;
  }

  void forget_the_dead() {
    for (auto it = tasks_.begin(); it != tasks_.end();) {
      const bool lives = it->second.lives();
      if (!lives) hide(it->second);
      it = lives ? std::next(it) : tasks_.erase(it);
    }
    forget_at_ = 2 * tasks_.size() + 128;
  }

  void show(Known& known) {
    const std::uint32_t used = task_table.places_ever_used.load(kRelaxed);
    if (!known.place && !free_places_.empty()) {
      known.place = free_places_.back();
      free_places_.pop_back();
    } else if (!known.place && used < TaskTable::kPlaces) {
      known.place = used;
      task_table.places_ever_used.store(used + 1, std::memory_order_release);
    }
    if (!known.place) return count_loss(Loss::kTaskUnseen);
    task_table.facts[*known.place].try_store(known.facts);
    task_table.since[*known.place].store(known.facts.since, std::memory_order_release);
  }

  void hide(Known& known) {
    if (!known.place) return;
    task_table.since[*known.place].store(0, std::memory_order_release);
    free_places_.push_back(*known.place);
    known.place.reset();
  }

  std::unordered_map<const void*, Known> tasks_;
  std::vector<std::uint32_t> free_places_;
  std::size_t forget_at_ = 0;
  std::uint64_t last_id_ = 0;
};

bool may_be_in_task() {
#ifdef Py_GIL_DISABLED
  return false;  // nothing would guard the table, and there is no sampler to read it
#else
  return PyThreadState_Get()->context != nullptr;
#endif
}

// Null unless the span is of the ring that is current.
Ring* ring_of(const OpenSpan& span) {
  Ring* ring = span.epoch != 0 ? current_ring() : nullptr;
  return attached_epoch() == span.epoch ? ring : nullptr;
}

}  // namespace

bool prepare_tasks() {
  task_spans_variable = PyContextVar_New("contprof.spans", nullptr);
  return task_spans_variable != nullptr;
}

OpenSpan begin_span_in_task(std::string_view name, std::string_view args) {
  const void* context = running_context();
  Ring* ring = context != nullptr ? current_ring() : nullptr;
  if (ring == nullptr) return begin_span(name, args);
  TaskSpans spans = spans_of_running_task(context);
  const std::size_t count = advance_all(*ring, spans);
  const bool in_task = count < spans.refs.size() && running_loop() != nullptr;
  const OpenSpan span =
      begin_span(name, args, Category::kSpan, 0, in_task ? OpenEntry::kTaskKey : 0);
  if (in_task && span.epoch == spans.epoch) {
    spans.refs[count] = span.ref;
    PyObject* value =
        PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&spans), sizeof spans);
    PyObject* token = value != nullptr ? PyContextVar_Set(task_spans_variable, value) : nullptr;
    if (token == nullptr) PyErr_Clear();
    Py_XDECREF(token);
    Py_XDECREF(value);
  }
  if (spans.refs.front()) copy_for(context).try_store(spans);
  return span;
}

void advance_task() {
  const void* context = running_context();
  Ring* ring = context != nullptr ? current_ring() : nullptr;
  if (ring == nullptr) return;
  TaskSpans spans = spans_of_running_task(context);
  if (advance_all(*ring, spans) != 0) copy_for(context).try_store(spans);
}

bool credit_running_task(Ring& ring) {
  const PyThreadState* state = PyGILState_GetThisThreadState();
  if (state == nullptr || state->context == nullptr) return false;
  std::optional<TaskSpans> spans = copy_for(state->context).try_load();
  // If all have ended, this may well be a new task at an old one's address.
  return spans && spans->context == state->context && advance_all(ring, *spans) != 0;
}

TaskTicket join_running_task(const OpenSpan& span) {
  if (!may_be_in_task()) return {};
  Ring* ring = ring_of(span);
  if (ring == nullptr) return {};
  const OpenEntry* entry = span.ref ? &ring->open()[span.ref.index] : nullptr;
  const Ticks start = entry != nullptr ? entry->start.load(kRelaxed) : span.start;
  const auto tid =
      static_cast<std::uint32_t>(entry != nullptr ? entry->tid.load(kRelaxed) : span.tid);

  TaskTicket ticket;
  try {
    if (const Owned task = running_task()) {
      ticket = KnownTasks::instance().join(task.get(), span.epoch, tid, start);
    }
  } catch (const std::bad_alloc&) {
    count_loss(Loss::kSampleUnreadable);
  }
  PyErr_Clear();
  // Python code may have run meanwhile, and stopped the recorder.
  ring = ticket.id != 0 && span.ref ? ring_of(span) : nullptr;
  if (ring != nullptr) ring->open()[span.ref.index].number.store(ticket.id, kRelaxed);
  return ticket;
}

void end_span_of_task(const TaskTicket& ticket, const OpenSpan& span, std::string_view name,
                      std::string_view args, Flags flags) {
  if (ticket.id != 0) KnownTasks::instance().leave(ticket);
  if (ticket.id == 0 || span.ref) return end_span(span, name, args, Category::kSpan, flags);
  // It found no entry to keep its number in.
  Writer* writer = ring_of(span) != nullptr ? current_writer() : nullptr;
  if (writer == nullptr || attached_epoch() != span.epoch) return;
  writer->add({.category = Category::kSpan,
               .flags = static_cast<Flags>(flags | kOverlapping),
               .tid = static_cast<std::uint32_t>(span.tid),
               .start = span.start,
               .end = std::max(now(), span.start),
               .number = ticket.id,
               .name = writer->intern(Category::kSpan, name),
               .args = {0, args}});
}

}  // namespace contprof
