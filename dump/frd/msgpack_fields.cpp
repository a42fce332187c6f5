#include "dump/frd/msgpack_fields.h"

#include <msgpack/null_visitor.hpp>

namespace contprof::frd {
namespace {

// The parser allocates whatever a container claims to hold. This dry run, which allocates
// nothing, first checks that the items are really there, and few enough.
struct SizeCheck : msgpack::null_visitor {
  static constexpr std::uint64_t kMaxItems = 2 << 20;
  static constexpr int kMaxDepth = 16;

  std::uint64_t items = 0;
  int depth = 0;

  bool start_array(std::uint64_t size) {
    items += size;
    return items <= kMaxItems && ++depth <= kMaxDepth;
  }
  bool start_map(std::uint64_t size) { return start_array(2 * size); }
  bool end_array() { return --depth >= 0; }
  bool end_map() { return end_array(); }
};

}  // namespace

msgpack::object_handle parse(std::string_view bytes) {
  SizeCheck check;
  if (!msgpack::parse(bytes.data(), bytes.size(), check)) {
    throw FormatError("a frame does not hold a msgpack value of a sensible size");
  }
  const auto by_reference = [](msgpack::type::object_type, std::size_t, void*) { return true; };
  try {
    return msgpack::unpack(bytes.data(), bytes.size(), +by_reference);
  } catch (const msgpack::unpack_error& error) {
    throw FormatError(error.what());
  }
}

}  // namespace contprof::frd
