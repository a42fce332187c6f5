#include "recorder/sources/python/code_cache.h"

#include <algorithm>

#include "base/text.h"

namespace contprof {
namespace {

constexpr std::size_t kMaxCacheBytes = std::size_t{512} << 10;
constexpr std::int64_t kMaxCharacters = 400;
constexpr std::int64_t kMaxLineTable = std::int64_t{4} << 20;

// In code, str and bytes objects alike, the length follows the type.
std::size_t length_offset(const InterpreterLayout& layout) {
  return layout.object_type + sizeof(Address);
}

// 3.10: pairs of a length in bytes and a signed step in lines.
std::int64_t lines_advanced_3_10(std::string_view table, std::int64_t index) {
  constexpr int kNoLine = -128;
  std::int64_t lines = 0;
  std::int64_t covered = 0;
  for (std::size_t at = 0; at + 1 < table.size() && covered <= index * 2; at += 2) {
    covered += static_cast<unsigned char>(table[at]);
    const auto step = static_cast<std::int8_t>(table[at + 1]);
    if (step != kNoLine) lines += step;
  }
  return lines;
}

// Six bits a byte, low bits first, with the sign in the lowest bit.
std::int64_t signed_varint(std::string_view bytes) {
  std::int64_t value = 0;
  int shift = 0;
  for (const char byte : bytes.substr(0, 6)) {
    value |= std::int64_t{byte & 0x3f} << shift;
    shift += 6;
    if ((byte & 0x40) == 0) break;
  }
  return value % 2 != 0 ? -(value >> 1) : value >> 1;
}

// From 3.11: only an entry's first byte has the top bit set. It holds a form and a length.
std::int64_t lines_advanced(std::string_view table, std::int64_t index) {
  std::int64_t lines = 0;
  std::int64_t covered = 0;
  for (std::size_t at = 0; at < table.size() && covered <= index; ++at) {
    const auto head = static_cast<unsigned char>(table[at]);
    if (head < 0x80) continue;
    covered += (head & 7) + 1;
    const int form = (head >> 3) & 15;
    if (form == 11 || form == 12) lines += form - 10;
    if (form == 13 || form == 14) lines += signed_varint(table.substr(at + 1));
  }
  return lines;
}

}  // namespace

bool CodeCache::resolve(std::span<const Address> addresses,
                        std::vector<std::shared_ptr<const Code>>& codes) {
  if (header_size() > sizeof(CodeHeader)) return false;
  if (confirm_known(addresses, codes)) return true;
  codes.clear();
  if (!read_headers(addresses)) return false;
  if (known_bytes_ > kMaxCacheBytes) {
    known_.clear();
    known_bytes_ = 0;
  }
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (headers_[i].field<const void*>(layout_.object_type) != layout_.code_type) return false;
    const Code::Identity identity = identity_of(headers_[i]);
    auto known = known_.find(addresses[i]);
    if (known == known_.end() || known->second->identity != identity ||
        known->second->name_hash != name_hashes_[i]) {
      auto code = load(identity, name_hashes_[i]);
      if (code == nullptr) return false;
      // A huge table counts for less, or its function would empty the cache at every sample.
      known_bytes_ += sizeof(Code) + code->function.size() + code->file.size() +
                      std::min(code->line_table.size(), kMaxCacheBytes / 4);
      known = known_.insert_or_assign(addresses[i], std::move(code)).first;
    }
    codes.push_back(known->second);
  }
  return true;
}

std::size_t CodeCache::header_size() const {
  return sizeof(Address) + std::max({layout_.code_name, layout_.code_file, layout_.code_line_table,
                                     layout_.code_first_line, layout_.code_version});
}

// The usual case, in one cheap system call: all were seen before, and are still the same.
bool CodeCache::confirm_known(std::span<const Address> addresses,
                              std::vector<std::shared_ptr<const Code>>& codes) {
  const std::size_t size = header_size();
  const std::size_t hash_size = layout_.minor_version < 12 ? sizeof(Code::name_hash) : 0;
  codes.clear();
  places_.clear();
  for (const Address address : addresses) {
    const auto known = known_.find(address);
    if (known == known_.end()) return false;
    codes.push_back(known->second);
    places_.push_back({address, size});
    if (hash_size != 0)
      places_.push_back({known->second->identity.name + layout_.string_hash, hash_size});
  }
  if (!memory_.gather(places_, gathered_)) return false;
  const char* next = gathered_.data();
  CodeHeader header;
  for (const std::shared_ptr<const Code>& code : codes) {
    std::memcpy(header.bytes.data(), next, size);
    if (header.field<const void*>(layout_.object_type) != layout_.code_type ||
        identity_of(header) != code->identity ||
        std::memcmp(next + size, &code->name_hash, hash_size) != 0) {
      return false;
    }
    next += size + hash_size;
  }
  return true;
}

bool CodeCache::read_headers(std::span<const Address> addresses) {
  const std::size_t size = header_size();
  headers_.resize(addresses.size());
  name_hashes_.assign(addresses.size(), 0);
  pieces_.clear();
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    pieces_.push_back({addresses[i], &headers_[i], size});
  }
  if (!memory_.read(pieces_)) return false;
  if (layout_.minor_version >= 12) return true;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    pieces_[i] = {headers_[i].field<Address>(layout_.code_name) + layout_.string_hash,
                  &name_hashes_[i], sizeof(std::int64_t)};
  }
  return memory_.read(pieces_);
}

Code::Identity CodeCache::identity_of(const CodeHeader& header) const {
  return {
      header.field<Address>(layout_.code_name),
      header.field<Address>(layout_.code_file),
      header.field<Address>(layout_.code_line_table),
      header.field<std::int32_t>(layout_.code_first_line),
      layout_.minor_version >= 12 ? header.field<std::uint32_t>(layout_.code_version) : 0,
      layout_.minor_version >= 11 ? header.field<std::int64_t>(length_offset(layout_)) : 0,
  };
}

std::shared_ptr<const Code> CodeCache::load(const Code::Identity& identity,
                                            std::int64_t name_hash) const {
  auto function = read_string(identity.name);
  auto file = read_string(identity.file);
  auto line_table = read_bytes(identity.line_table);
  if (!function || !file || !line_table) return nullptr;
  return std::make_shared<const Code>(
      Code{identity, name_hash, std::move(*function), std::move(*file), std::move(*line_table)});
}

std::optional<std::string> CodeCache::read_string(Address address) const {
  const auto header = memory_.read<StructCopy<40>>(address);
  if (!header) return std::nullopt;
  // A subclass of str keeps its characters elsewhere. That should not cost the whole stack.
  if (header->field<const void*>(layout_.object_type) != layout_.string_type) return "?";
  // Bits: interned (2), bytes per character (3), compact, ASCII.
  const auto state = header->field<std::uint32_t>(layout_.string_state);
  const std::size_t width = state >> 2 & 7;
  const bool compact = (state & 32) != 0;
  const bool ascii = (state & 64) != 0;
  const auto length = header->field<std::int64_t>(length_offset(layout_));
  if (length < 0 || (width != 1 && width != 2 && width != 4)) return std::nullopt;
  if (!compact) return "?";

  // The end of a long name or path says the most.
  const auto kept = static_cast<std::size_t>(std::min(length, kMaxCharacters));
  const std::size_t skipped = static_cast<std::size_t>(length) - kept;
  std::string units(kept * width, '\0');
  const Address data = address + (ascii ? layout_.ascii_data : layout_.wide_data);
  if (!memory_.read(data + skipped * width, units.data(), units.size())) return std::nullopt;
  std::string text = skipped != 0 ? "..." : "";
  for (std::size_t at = 0; at < units.size(); at += width) {
    char32_t code_point = 0;
    std::memcpy(&code_point, &units[at], width);  // little-endian
    append_utf8(text, code_point);
  }
  return text;
}

std::optional<std::string> CodeCache::read_bytes(Address address) const {
  const auto header = memory_.read<StructCopy<24>>(address);
  if (!header || header->field<const void*>(layout_.object_type) != layout_.bytes_type) {
    return std::nullopt;
  }
  const auto length = header->field<std::int64_t>(length_offset(layout_));
  if (length < 0 || length > kMaxLineTable) return std::nullopt;
  std::string bytes(static_cast<std::size_t>(length), '\0');
  if (!memory_.read(address + layout_.bytes_data, bytes.data(), bytes.size())) return std::nullopt;
  return bytes;
}

std::uint32_t line_of(int python_minor, std::string_view table, std::int32_t first_line,
                      std::int64_t index) {
  const std::int64_t lines =
      python_minor == 10 ? lines_advanced_3_10(table, index) : lines_advanced(table, index);
  return static_cast<std::uint32_t>(std::max<std::int64_t>(first_line + lines, 0));
}

}  // namespace contprof
