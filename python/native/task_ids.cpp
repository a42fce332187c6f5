#include "python/native/task_ids.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <vector>

#include "python/native/asyncio.h"
#include "recorder/ring/current.h"
#include "recorder/sources/python/task_table.h"

namespace contprof {
namespace {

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
