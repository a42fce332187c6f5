// Blocks of events. A column is stored as byte planes: all its lowest bytes, then the next,
// for as many as its largest value needs. The higher planes are mostly zeros, which LZ4 likes.
#include <algorithm>
#include <numeric>

#include "dump/frd/msgpack_fields.h"
#include "recorder/ring/record.h"

namespace contprof::frd {
namespace {

void put_column(Packer& packer, const std::vector<std::uint64_t>& column) {
  const std::uint64_t all_bits =
      std::reduce(column.begin(), column.end(), std::uint64_t{0}, std::bit_or<>());
  const std::size_t planes = (std::bit_width(all_bits) + 7) / 8;
  packer.begin_array(planes);
  std::string plane(column.size(), '\0');
  for (std::size_t shift = 0; shift < 8 * planes; shift += 8) {
    std::transform(column.begin(), column.end(), plane.begin(),
                   [shift](std::uint64_t value) { return static_cast<char>(value >> shift); });
    const auto size = static_cast<std::uint32_t>(plane.size());
    packer.pack_bin(size).pack_bin_body(plane.data(), size);
  }
}

void get_column(const Value& value, std::vector<std::uint64_t>& column) {
  if (value.items().size() > 8) throw FormatError("a column has too many planes");
  unsigned shift = 0;
  for (const msgpack::object& item : value.items()) {
    const std::string_view plane = Value(item).binary();
    if (plane.size() != column.size()) throw FormatError("a column has the wrong length");
    for (std::size_t i = 0; i < plane.size(); ++i) {
      column[i] |= std::uint64_t{static_cast<unsigned char>(plane[i])} << shift;
    }
    shift += 8;
  }
}

void put_args(Packer& packer, std::string_view args) {
  Packer pairs;
  std::size_t count = 0;
  for_each_arg(args, [&](std::string_view key, const ArgValue& value) {
    ++count;
    pairs.put(key);
    const auto* text = std::get_if<std::string_view>(&value);
    text != nullptr ? pairs.put(*text) : pack_value(pairs, value);
  });
  const std::string bytes = pairs.take();
  packer.begin_map(count);
  packer.write(bytes.data(), bytes.size());
}

std::string get_args(const Value& map) {
  Packer pairs;
  for (const msgpack::object_kv& pair : map.pairs()) {
    pairs.pack(pair.key);
    pairs.pack(pair.val);
  }
  return pairs.take();
}

void check_references(const Block& block) {
  const auto all_below = [&block](Column column, std::size_t limit) {
    const auto& values = block.columns[column];
    return std::all_of(values.begin(), values.end(), [limit](auto v) { return v < limit; });
  };
  bool valid = all_below(kKind, block.kinds.size()) && all_below(kArgs, block.args.size() + 1) &&
               all_below(kStack, block.nodes.size() + 1);
  std::vector<std::size_t> depths{0};
  for (const Block::Node& node : block.nodes) {
    valid = valid && node.parent < depths.size() && depths[node.parent] < kMaxStackDepth &&
            node.function < block.strings.size() && node.file < block.strings.size();
    if (valid) depths.push_back(depths[node.parent] + 1);
  }
  if (!valid) throw FormatError("a block refers to something that it does not hold");
}

std::span<const msgpack::object> items_of(const Value& map, std::string_view key) {
  const msgpack::object* found = map.find(key);
  if (found == nullptr) return {};
  if (Value(*found).items().size() > kMaxTableEntries) throw FormatError("a table is too long");
  return Value(*found).items();
}

// Each of thousands of events can refer to the same text, and readers copy it.
void check_text(const Block& block) {
  const auto is_long = [](const std::string& text) { return text.size() > kMaxTextBytes; };
  if (std::ranges::any_of(block.strings, is_long) || std::ranges::any_of(block.args, is_long) ||
      std::ranges::any_of(block.kinds, is_long, &Block::Kind::name)) {
    throw FormatError("a name or its arguments are too long");
  }
}

// Starts the block afresh, and returns how many events it has. Nothing if the value is no block.
std::optional<std::size_t> decode_head(const Value& value, Block& block) {
  std::string type;
  value.field("type", type);
  if (type != "events" && type != "open_work") return std::nullopt;
  block = {};
  block.is_provisional = type != "events";
  std::string lane;
  std::size_t count = 0;
  value.field("lane", lane);
  value.field("count", count);
  value.field("base", block.base);
  const auto* section = std::find(kSectionNames.begin(), kSectionNames.end(), lane);
  if (section == kSectionNames.end() || count > kMaxBlockEvents ||
      value.find("columns") == nullptr) {
    throw FormatError("a block has no valid lane, count or columns");
  }
  block.section = static_cast<Section>(section - kSectionNames.begin());
  return count;
}

void decode_column(const Value& value, std::size_t index, std::size_t count, Block& block) {
  block.columns[index].assign(count, 0);
  if (const msgpack::object* column = Value(*value.find("columns")).find(kColumnNames[index])) {
    get_column(Value(*column), block.columns[index]);
  }
}

}  // namespace

std::string encode(const Block& block) {
  Packer packer;
  packer.begin_map(9);
  packer.field("type", block.is_provisional ? "open_work" : "events");
  packer.field("lane", kSectionNames[index_of(block.section)]);
  packer.field("count", block.size());
  packer.field("base", block.base);
  packer.put("kinds");
  packer.begin_array(block.kinds.size());
  for (const Block::Kind& kind : block.kinds) packer.row(kind.category, kind.name);
  packer.put("args");
  packer.begin_array(block.args.size());
  for (const std::string& args : block.args) put_args(packer, args);
  packer.field("strings", block.strings);
  packer.put("frames");
  packer.begin_array(block.nodes.size());
  for (const Block::Node& node : block.nodes) {
    packer.row(node.parent, node.function, node.file, node.line);
  }
  packer.put("columns");
  packer.begin_map(kColumnNames.size());
  for (std::size_t i = 0; i < kColumnNames.size(); ++i) {
    packer.put(kColumnNames[i]);
    put_column(packer, block.columns[i]);
  }
  return packer.take();
}

bool decode(std::string_view bytes, Block& block) {
  const msgpack::object_handle parsed = parse(bytes);
  const Value value(parsed.get());
  const std::optional<std::size_t> count = decode_head(value, block);
  if (!count) return false;
  for (const msgpack::object& item : items_of(value, "strings")) {
    block.strings.emplace_back(Value(item).text());
  }
  for (const msgpack::object& item : items_of(value, "kinds")) {
    Block::Kind& kind = block.kinds.emplace_back();
    Value(item).row(kind.category, kind.name);
  }
  for (const msgpack::object& item : items_of(value, "args")) {
    block.args.push_back(get_args(Value(item)));
  }
  for (const msgpack::object& item : items_of(value, "frames")) {
    Block::Node& node = block.nodes.emplace_back();
    Value(item).row(node.parent, node.function, node.file, node.line);
  }
  for (std::size_t i = 0; i < kColumnNames.size(); ++i) decode_column(value, i, *count, block);
  check_references(block);
  check_text(block);
  return true;
}

std::optional<BlockOutline> decode_outline(std::string_view bytes) {
  const msgpack::object_handle parsed = parse(bytes);
  const Value value(parsed.get());
  Block block;
  const std::optional<std::size_t> count = decode_head(value, block);
  if (!count) return std::nullopt;
  for (const Column column : {kEnd, kDuration}) decode_column(value, column, *count, block);
  auto end = static_cast<std::uint64_t>(block.base);
  std::uint64_t earliest = kLatestTime;
  std::uint64_t latest = 0;
  for (std::size_t i = 0; i < *count; ++i) {
    end += unzigzag(block.columns[kEnd][i]);
    const std::uint64_t duration = block.columns[kDuration][i];
    if (end > kLatestTime || duration > end) throw FormatError("an event has an impossible time");
    earliest = std::min(earliest, end - duration);
    latest = std::max(latest, end);
  }
  return BlockOutline{{0, std::string(kSectionNames[index_of(block.section)]), *count,
                       static_cast<std::int64_t>(earliest) * kTimeUnitNs,
                       static_cast<std::int64_t>(latest) * kTimeUnitNs},
                      block.is_provisional};
}

}  // namespace contprof::frd
