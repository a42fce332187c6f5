#include "fr_dump/model/spill/text_store.h"

#include <limits>
#include <stdexcept>

namespace contprof {

TextStore::TextStore() { ends_.push_back(0); }

TextStore::Id TextStore::add(std::string_view text) {
  if (text.empty()) return 0;
  if (ends_.size() > std::numeric_limits<Id>::max()) {
    throw std::length_error("there are too many events; choose a part with --since and --until");
  }
  const std::uint64_t begin = ends_.back();
  bytes_.grow_to(begin + text.size());
  text.copy(bytes_.at(begin), text.size());
  ends_.push_back(begin + text.size());
  return static_cast<Id>(ends_.size() - 1);
}

std::string_view TextStore::operator[](Id id) const {
  if (id == 0) return {};
  const std::uint64_t begin = ends_[id - 1];
  return {bytes_.at(begin), ends_[id] - begin};
}

}  // namespace contprof
