#include "fr_dump/model/spill/text_store.h"

#include <limits>
#include <stdexcept>

namespace contprof {

TextStore::Id TextStore::add(std::string_view text) {
  constexpr std::size_t kSegment = SpillBuffer::kSegmentBytes;
  if (text.empty()) return 0;
  if (places_.size() == std::numeric_limits<Id>::max() || text.size() > kSegment) {
    throw std::length_error("there is too much text; choose a part with --since and --until");
  }
  if (size_ % kSegment + text.size() > kSegment) size_ += kSegment - size_ % kSegment;
  bytes_.grow_to(size_ + text.size());
  text.copy(bytes_.at(size_), text.size());
  places_.push_back({size_, text.size()});
  size_ += text.size();
  return static_cast<Id>(places_.size());
}

std::string_view TextStore::operator[](Id id) const {
  if (id == 0) return {};
  const Place place = places_[id - 1];
  return {bytes_.at(place.offset), place.size};
}

}  // namespace contprof
