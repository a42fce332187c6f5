#include "recorder/sources/torch/observer.h"

#include <algorithm>
#include <cstring>

#include "recorder/ring/current.h"

namespace contprof::torch {
namespace {

decltype(RecordFunctionApi::name) name_of = nullptr;
decltype(RecordFunctionApi::is_async) is_async = nullptr;
// A context's position here is the index of the range's OpenEntry. That finds the range even
// if it ends on another thread. They are never freed: torch may end a range after stop().
// An op that took the short way has no context, which spares torch a virtual call.
ObserverContext* contexts = nullptr;
constexpr std::uint32_t kNotRecorded = kMaxOpenEntries;
// A wrapping optimizer calls the step of the one inside it.
constinit thread_local int optimizer_depth = 0;

// No two live RecordFunctions share an address, so this also tells a range of an earlier
// ring from whatever has its index now.
std::uint64_t key_of(const RecordFunction& function) {
  return reinterpret_cast<std::uintptr_t>(&function);
}

bool is_optimizer_step(const RecordFunction& function) {
  constexpr std::string_view kPrefix = "Optimizer.step#";
  return std::strncmp(name_of(&function), kPrefix.data(), kPrefix.size()) == 0;
}

// Gives the index of its entry.
[[gnu::noinline]] std::uint32_t begin_range(Writer* writer, Category category,
                                            const RecordFunction& function,
                                            std::string_view args = {}) {
  if (writer == nullptr) return kNotRecorded;
  const char* text = name_of(&function);
  Name name{writer->ring().names(traits(category).vocabulary).intern_by_address(text), {}};
  if (name.id == 0) name.text = text;
  const OpenRef ref = writer->begin(category, name, key_of(function), args);
  if (!ref) writer->ring().count(Loss::kTooManyOpen);
  return ref ? ref.index : kNotRecorded;
}

template <bool with_notes>
[[gnu::noinline]] void end_any(const RecordFunction& function, ObserverContext* context) noexcept {
  Ring* ring = context != &contexts[kNotRecorded] ? current_ring() : nullptr;
  if (ring == nullptr) return;
  const std::uint64_t key = key_of(function);
  OpenRef ref;
  if (context != nullptr) {
    ref = ring->open().find(context - contexts, key);
  } else {
    const Writer* writer = ready_writer();
    ref = ring->open().search(writer != nullptr ? writer->slot() : 0, key);
  }
  if (!ref) return;
  const bool has_id = ring->open()[ref.index].name_id.load(kRelaxed) != 0;
  end_range(*ring, ref, has_id ? std::string_view() : name_of(&function),
            with_notes ? end_op_notes(ref.index) : std::string_view());
}

// Torch's own ops are registered for good, and so is the name in their schema. Any other name
// may be freed and its address reused. A range that owns its name holds a pointer to it.
bool has_lasting_name(const RecordFunction& function, const char* text) {
  constexpr std::string_view kPrefix = "aten::";
  if (std::strncmp(text, kPrefix.data(), kPrefix.size()) != 0) return false;
  std::array<const char*, kBytesThatHoldTheName / sizeof text> words{};
  std::memcpy(words.data(), &function, sizeof words);
  return std::ranges::count(words, text) == 0;
}

[[gnu::noinline]] ObserverContext* begin_unusual_op(const RecordFunction& function,
                                                    const char* text) {
  Writer* writer = current_writer();
  if (writer == nullptr) return &contexts[kNotRecorded];
  NameTable& names = writer->ring().names(Vocabulary::kOps);
  const std::uint32_t id = names.intern_by_address(text);
  if (names.can_pin(text) && has_lasting_name(function, text)) {
    names.pin(text, id);
  }
  if (id != 0 && writer->try_begin_op(id, key_of(function))) return nullptr;
  return &contexts[begin_range(writer, Category::kOp, function)];
}

[[gnu::hot, gnu::flatten]] ContextPointer begin_op(const RecordFunction& function) noexcept {
  const char* text = name_of(&function);
  if (Writer* writer = ready_writer()) [[likely]] {
    const std::uint32_t id = writer->pinned_op_id(text);
    if (id != 0 && writer->try_begin_op(id, key_of(function))) [[likely]] {
      return {};
    }
  }
  return ContextPointer(begin_unusual_op(function, text));
}

[[gnu::hot, gnu::flatten]] void end_op(const RecordFunction& function,
                                       ObserverContext* context) noexcept {
  Writer* writer = ready_writer();
  if (writer == nullptr || context != nullptr || !writer->try_end_op(key_of(function)))
      [[unlikely]] {
    end_any<false>(function, context);
  }
}

template <bool with_shapes>
ContextPointer begin_noted_op(const RecordFunction& function) noexcept {
  Writer* writer = current_writer();
  ArgsBuilder args;
  if (with_shapes && writer != nullptr) describe_inputs(args, function);
  const std::uint32_t index = begin_range(writer, Category::kOp, function, args.bytes());
  if (index != kNotRecorded) begin_op_notes(index, args.bytes());
  return ContextPointer(&contexts[index]);
}

ContextPointer begin_annotation(const RecordFunction& function) noexcept {
  // c10d opens one for each call, and it can stay open while nobody works on it or waits for it.
  // The call's own record tells when somebody does.
  if (is_async(&function)) return ContextPointer(&contexts[kNotRecorded]);
  const std::uint32_t index = begin_range(current_writer(), Category::kAnnotation, function);
  if (index != kNotRecorded && is_optimizer_step(function)) ++optimizer_depth;
  return ContextPointer(&contexts[index]);
}

void end_annotation(const RecordFunction& function, ObserverContext* context) noexcept {
  if (context == &contexts[kNotRecorded]) return;
  end_any<false>(function, context);
  if (optimizer_depth > 0 && is_optimizer_step(function) && --optimizer_depth == 0) {
    if (Writer* writer = current_writer()) writer->step(/*from_optimizer=*/true);
  }
}

}  // namespace

void prepare_observer(const RecordFunctionApi& found) {
  name_of = found.name;
  is_async = found.is_async;
  contexts = new ObserverContext[kNotRecorded + 1];
}

RecordFunctionCallback op_observer(OpNoteKinds notes) {
  RecordFunctionCallback ops{begin_op, end_op};
  if (notes.any()) {
    ops = {notes.shapes ? begin_noted_op<true> : begin_noted_op<false>, end_any<true>};
  }
  ops.needs_inputs = notes.shapes;
  ops.scopes.fill(true);
  ops.scopes[kUserScope] = false;
  return ops;
}

RecordFunctionCallback user_scope_observer() {
  RecordFunctionCallback user{begin_annotation, end_annotation};
  user.scopes[kUserScope] = true;
  return user;
}

}  // namespace contprof::torch
