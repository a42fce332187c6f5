// An event on its way from the JSON to the event stream.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

#include "recorder/event.h"

namespace contprof::kineto {

enum class Role : std::uint8_t {
  kWhole,
  kBegin,  // these two wait for each other
  kEnd,
  kInnermost,  // of the ranges that have its times
  kMemory,     // an allocation or a release; number: the bytes, negative for a release
};

struct Head {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::uint64_t number = 0;
  std::uint64_t order = 0;  // in the file
  std::uint64_t pair = 0;   // what a kBegin shares with its kEnd
  std::uint32_t track = 0;
  std::uint32_t process = 0;  // known once the whole file has been read
  std::uint32_t tid = 0;      // likewise, but for a stream
  Category category = Category::kImported;
  Flags flags = 0;
  Role role = Role::kWhole;
  std::uint8_t section = 0;
};

struct Record {
  Head head;
  std::string_view name;
  std::string_view args;
  std::string_view stack;  // see stack_bytes.h

  std::size_t size() const {
    return sizeof head + sizeof(Sizes) + name.size() + args.size() + stack.size();
  }
  void append_to(std::string& bytes) const {
    const Sizes sizes{static_cast<std::uint32_t>(name.size()),
                      static_cast<std::uint32_t>(args.size()),
                      static_cast<std::uint32_t>(stack.size())};
    bytes.append(reinterpret_cast<const char*>(&head), sizeof head);
    bytes.append(reinterpret_cast<const char*>(&sizes), sizeof sizes);
    bytes.append(name).append(args).append(stack);
  }
  // `bytes` are those of append_to(), and outlast the record.
  static Record at(const char* bytes) {
    Record record;
    Sizes sizes{};
    std::memcpy(&record.head, bytes, sizeof head);
    std::memcpy(&sizes, bytes + sizeof head, sizeof sizes);
    record.name = {bytes + sizeof head + sizeof sizes, sizes.name};
    record.args = {record.name.data() + sizes.name, sizes.args};
    record.stack = {record.args.data() + sizes.args, sizes.stack};
    return record;
  }

 private:
  struct Sizes {
    std::uint32_t name, args, stack;
  };
};

using RecordVisitor = std::function<void(const Record&)>;

}  // namespace contprof::kineto
