#include "recorder/sources/nvtx/string_table.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>

#include "base/text.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof::nvtx {
namespace {

using Handle = StringTable::Handle;
using Set = StringTable::Set;

constexpr Handle kEmpty = 0;
constexpr Handle kBeingWritten = 1;
constexpr std::size_t kNone = StringTable::kWays;
constexpr std::size_t kPermanentWays = StringTable::kWays / 2;

// Finds the handle's way, and notes the use.
std::size_t use(Set& set, Handle handle) {
  for (std::size_t way = 0; way < StringTable::kWays; ++way) {
    if (set.handles[way].load(std::memory_order_acquire) != handle) continue;
    const std::uint64_t time = set.additions.load(kRelaxed);
    if (set.last_used[way].load(kRelaxed) != time) set.last_used[way].store(time, kRelaxed);
    return way;
  }
  return kNone;
}

// Fails if another thread was quicker.
std::size_t claim(Set& set) {
  std::size_t best = kNone;
  Handle held = kEmpty;
  for (std::size_t way = 0; way < StringTable::kWays; ++way) {
    const Handle seen = set.handles[way].load(kRelaxed);
    if (seen == kBeingWritten || (seen != kEmpty && way < kPermanentWays)) continue;
    if (seen == kEmpty || best == kNone ||
        set.last_used[way].load(kRelaxed) < set.last_used[best].load(kRelaxed)) {
      best = way;
      held = seen;
    }
    if (seen == kEmpty) break;
  }
  const bool won = best != kNone && set.handles[best].compare_exchange_strong(held, kBeingWritten);
  return won ? best : kNone;
}

}  // namespace

bool ShortText::assign(std::string_view text) {
  const std::string_view kept = cut_utf8(text, kCapacity);
  std::ranges::copy(kept, bytes_.begin());
  size_ = static_cast<std::uint8_t>(kept.size());
  return kept.size() == text.size();
}

bool ShortText::assign(const char* text) {
  if (text == nullptr) return assign(std::string_view());
  return assign(std::string_view(text, strnlen(text, kCapacity + 1)));
}

bool ShortText::assign(const wchar_t* text) {
  size_ = 0;
  for (; text != nullptr && *text != 0; ++text) {
    std::string character;  // too short to allocate
    append_utf8(character, static_cast<char32_t>(*text));
    if (size_ + character.size() > kCapacity) return false;
    std::ranges::copy(character, bytes_.begin() + size_);
    size_ += static_cast<std::uint8_t>(character.size());
  }
  return true;
}

Handle StringTable::add(const ShortText& text) const {
  const Handle handle = std::max(std::hash<std::string_view>{}(text.view()), kBeingWritten + 1);
  Set& set = set_of(handle);
  for (std::size_t tries = 0; tries < kWays && use(set, handle) == kNone; ++tries) {
    const std::size_t way = claim(set);
    if (way == kNone) continue;
    std::atomic_thread_fence(std::memory_order_release);
    set.sizes[way].store(static_cast<std::uint8_t>(text.view().size()), kRelaxed);
    store_shared(set.texts[way].data(), text.view());
    set.additions.fetch_add(1, kRelaxed);
    set.last_used[way].store(set.additions.load(kRelaxed), kRelaxed);
    set.handles[way].store(handle, std::memory_order_release);
  }
  return handle;
}

bool StringTable::find(Handle handle, ShortText& text) const {
  Set& set = set_of(handle);
  const std::size_t way = handle > kBeingWritten ? use(set, handle) : kNone;
  if (way == kNone) return false;
  std::array<char, ShortText::kCapacity> copy;
  const std::size_t size = set.sizes[way].load(kRelaxed);
  load_shared(copy.data(), set.texts[way].data(), size);
  std::atomic_thread_fence(std::memory_order_acquire);
  return set.handles[way].load(kRelaxed) == handle && text.assign({copy.data(), size});
}

}  // namespace contprof::nvtx
