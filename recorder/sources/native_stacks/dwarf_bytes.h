// DwarfBytes decodes DWARF's numbers. Past the end it gives zeros, and failed() is true.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "recorder/sources/native_stacks/process.h"

namespace contprof::native_stacks {

class DwarfBytes {
 public:
  explicit DwarfBytes(std::string_view bytes, Word address = 0)
      : bytes_(bytes), address_(address) {}

  bool empty() const { return bytes_.empty(); }
  bool failed() const { return failed_; }
  std::size_t size() const { return bytes_.size(); }

  std::string_view take(Word size) {
    failed_ |= size > bytes_.size();
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(taken.size());
    address_ += taken.size();
    return taken;
  }
  std::string_view block() { return take(leb()); }
  std::string_view text() {
    const std::string_view taken = take(bytes_.find('\0'));
    take(1);
    return taken;
  }

  // Signed values are extended to a Word, so sums wrap as they should.
  template <typename T>
  Word fixed() {
    T value = 0;
    const std::string_view taken = take(sizeof value);
    if (!failed_) std::memcpy(&value, taken.data(), sizeof value);
    return static_cast<Word>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
  Word byte() { return fixed<std::uint8_t>(); }

  Word leb(bool is_signed = false) {
    Word value = 0;
    for (int shift = 0; shift < 64;) {
      const Word part = byte();
      value |= (part & 0x7f) << shift;
      shift += 7;
      if (part >= 0x80) continue;
      return is_signed && part >= 0x40 && shift < 64 ? value | ~Word{0} << shift : value;
    }
    failed_ = true;
    return 0;
  }
  Word signed_leb() { return leb(true); }

  // In one of the DW_EH_PE encodings: absolute, or relative to where it stands.
  Word pointer(Word encoding) {
    const Word base = (encoding & 0x70) == 0x10 ? address_ : 0;
    failed_ |= (encoding & 0x70) > 0x10;
    switch (encoding & 0x0f) {
      case 0x0:
      case 0x4:
      case 0xc:
        return base + fixed<Word>();
      case 0x1:
        return base + leb();
      case 0x2:
        return base + fixed<std::uint16_t>();
      case 0x3:
        return base + fixed<std::uint32_t>();
      case 0x9:
        return base + signed_leb();
      case 0xa:
        return base + fixed<std::int16_t>();
      case 0xb:
        return base + fixed<std::int32_t>();
      default:
        failed_ = true;
        return 0;
    }
  }

 private:
  std::string_view bytes_;
  Word address_;
  bool failed_ = false;
};

}  // namespace contprof::native_stacks
