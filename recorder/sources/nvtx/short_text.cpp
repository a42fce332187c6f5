#include "recorder/sources/nvtx/short_text.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "base/text.h"

namespace contprof::nvtx {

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

}  // namespace contprof::nvtx
