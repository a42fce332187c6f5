#pragma once

#include <cstdint>
#include <string_view>

#include "fr_dump/model/spill/spill_buffer.h"
#include "fr_dump/model/spill/spill_vector.h"
#include "fr_dump/model/spill/text_cache.h"

namespace contprof {

// Numbers any amount of text, in bounded memory. The empty text is number 0.
class TextStore {
 public:
  using Id = std::uint32_t;

  TextStore();

  Id add(std::string_view text);
  // Equal texts share a number, unless many megabytes of others came between them.
  Id intern(std::string_view text) {
    return ids_.get(text, [&] { return add(text); });
  }
  // Valid until more is added.
  std::string_view operator[](Id id) const;

 private:
  SpillBuffer bytes_;
  SpillVector<std::uint64_t> ends_;
  TextCache<Id> ids_;
};

}  // namespace contprof
