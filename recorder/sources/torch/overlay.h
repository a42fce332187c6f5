// An Overlay gives one object of another library a copy of its virtual table, in which some
// functions are ours. Its class, and every other object, stay as they were. `State` lives as long
// as the object does, whose first virtual function must be its destructor.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

namespace contprof::torch {

// In the Itanium C++ ABI an object begins with a pointer to its virtual functions.
inline void* const* virtuals_of(const void* object) {
  return __atomic_load_n(static_cast<void* const* const*>(object), __ATOMIC_ACQUIRE);
}

template <typename State, std::size_t slots>
class Overlay {
 public:
  // `customize` gets the copy before any thread can see it.
  template <typename Customize, typename... Arguments>
  static void install(void* object, const Customize& customize, Arguments&&... arguments) {
    auto* overlay = new Overlay(virtuals_of(object), std::forward<Arguments>(arguments)...);
    void** table = overlay->words_.data() + kWordsBefore;
    table[kDeletingDestructor] = reinterpret_cast<void*>(&destroy);
    customize(table);
    __atomic_store_n(static_cast<void***>(object), table, __ATOMIC_RELEASE);
  }

  static bool is_on(const void* object) {
    return virtuals_of(object)[kDeletingDestructor] == reinterpret_cast<void*>(&destroy);
  }
  static Overlay& of(const void* object) {
    return *static_cast<Overlay*>(virtuals_of(object)[-static_cast<int>(kWordsBefore)]);
  }

  template <typename Function>
  Function* original(std::size_t slot) const {
    return reinterpret_cast<Function*>(original_[slot]);
  }
  State& state() { return state_; }

 private:
  // This overlay, the offsets of any virtual bases, the offset to the top, and the type.
  static constexpr std::size_t kWordsBefore = 8;
  static constexpr std::size_t kDeletingDestructor = 1;

  // A table's length is not recorded anywhere, so this copies some of its neighbours too.
  template <typename... Arguments>
  explicit Overlay(void* const* original, Arguments&&... arguments)
      : original_(original), state_{std::forward<Arguments>(arguments)...} {
    std::copy_n(original - kWordsBefore, words_.size(), words_.begin());
    words_[0] = this;
  }

  static void destroy(void* object) {
    const Overlay* overlay = &of(object);
    overlay->template original<void(void*)>(kDeletingDestructor)(object);
    delete overlay;
  }

  std::array<void*, kWordsBefore + slots> words_{};
  void* const* original_;
  State state_;
};

}  // namespace contprof::torch
