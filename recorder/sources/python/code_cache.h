// A CodeCache copies the names and line tables of code objects, and notices when one is replaced.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "recorder/sources/python/interpreter_layout.h"
#include "recorder/sources/python/own_memory.h"

namespace contprof {

// A copy of what the sampler needs from a code object.
struct Code {
  // Python reuses a freed object's address, so the address alone is not the object.
  struct Identity {
    Address name = 0;
    Address file = 0;
    Address line_table = 0;
    std::int32_t first_line = 0;
    std::uint32_t version = 0;
    std::int64_t size = 0;

    bool operator==(const Identity&) const = default;
  };

  Identity identity;
  std::int64_t name_hash = 0;  // stands in for the version before 3.12
  std::string function;
  std::string file;
  std::string line_table;
  // A caller's frame seldom moves, and finding a line means reading the table from its start.
  mutable std::int64_t last_position = -2;
  mutable std::uint32_t last_line = 0;
  // In the ring's name table, once the sampler has written them. No Code outlives its ring.
  mutable std::uint32_t function_id = 0;
  mutable std::uint32_t file_id = 0;
};

class CodeCache {
 public:
  CodeCache(const InterpreterLayout& layout, const OwnMemory& memory)
      : layout_(layout), memory_(memory) {}

  // One Code for each address. False if any of them is not a code object.
  bool resolve(std::span<const Address> addresses, std::vector<std::shared_ptr<const Code>>& codes);

  std::optional<std::string> read_bytes(Address address) const;

 private:
  using CodeHeader = StructCopy<208>;

  std::size_t header_size() const;
  bool confirm_known(std::span<const Address> addresses,
                     std::vector<std::shared_ptr<const Code>>& codes);
  bool read_headers(std::span<const Address> addresses);
  Code::Identity identity_of(const CodeHeader& header) const;
  std::shared_ptr<const Code> load(const Code::Identity& identity, std::int64_t name_hash) const;
  std::optional<std::string> read_string(Address address) const;

  const InterpreterLayout& layout_;
  const OwnMemory& memory_;
  std::unordered_map<Address, std::shared_ptr<const Code>> known_;
  std::size_t known_bytes_ = 0;
  // Reused between calls.
  std::vector<CodeHeader> headers_;
  std::vector<std::int64_t> name_hashes_;
  std::vector<OwnMemory::Piece> pieces_;
  std::vector<OwnMemory::Place> places_;
  std::string gathered_;
};

// The source line of the instruction at `index`, counted in two-byte units. An instruction
// with no line of its own gets that of the one before. It is safe on any bytes.
std::uint32_t line_of(int python_minor, std::string_view table, std::int32_t first_line,
                      std::int64_t index);

}  // namespace contprof
