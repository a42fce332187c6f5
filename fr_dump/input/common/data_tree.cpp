#include "fr_dump/input/common/data_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "fr_dump/input/common/pickle.h"

namespace contprof {
namespace {

constexpr std::string_view kWriteLess = "write it again with fewer entries";

const DataValue& no_value() {
  static const DataValue none;
  return none;
}

// It takes nlohmann's events, which come without recursion however deep the JSON is.
class JsonTreeBuilder {
 public:
  explicit JsonTreeBuilder(DataTree& tree) : tree_(tree) {}

  DataValue* root() const { return root_; }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return value <= INT64_MAX ? add(static_cast<std::int64_t>(value))
                              : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& text) { return add(text); }
  bool key(std::string& text) { return add(text); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return add({}); }
  bool start_object(std::size_t /*size*/) { return open(/*is_dict=*/true); }
  bool start_array(std::size_t /*size*/) { return open(/*is_dict=*/false); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  static bool parse_error(std::size_t at, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    throw BadData(
        fmt::format("its JSON is cut short or malformed at byte {}; copy or write it again", at));
  }

 private:
  bool add(DataValue::Content content) {
    last_ = tree_.make(std::move(content));
    if (open_.empty()) root_ = last_;
    return open_.empty() || tree_.append(*open_.back().first, open_.back().second, {&last_, 1});
  }
  bool open(bool is_dict) {
    tree_.require_depth(open_.size() + 1);
    add(DataValue::Items{is_dict, {}});
    open_.emplace_back(last_, is_dict);
    return true;
  }

  DataTree& tree_;
  std::vector<std::pair<DataValue*, bool>> open_;
  DataValue* root_ = nullptr;
  DataValue* last_ = nullptr;
};

}  // namespace

bool DataValue::is_true() const {
  const bool* value = std::get_if<bool>(&content_);
  return value != nullptr && *value;
}

std::optional<std::int64_t> DataValue::integer() const {
  const auto* value = std::get_if<std::int64_t>(&content_);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::optional<double> DataValue::number() const {
  if (const std::optional<std::int64_t> whole = integer()) return static_cast<double>(*whole);
  const double* value = std::get_if<double>(&content_);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::string_view DataValue::text() const {
  const auto* value = std::get_if<std::string>(&content_);
  return value != nullptr ? *value : std::string_view();
}

std::span<const DataValue* const> DataValue::values_if(bool is_dict) const {
  const Items* items = std::get_if<Items>(&content_);
  if (items == nullptr || items->is_dict != is_dict) return {};
  return {items->values.data(), items->values.size()};
}

const DataValue& DataValue::at(std::size_t index) const {
  return index < list().size() ? *list()[index] : no_value();
}

const DataValue& DataValue::operator[](std::string_view key) const {
  const DataValue* found = &no_value();
  for_each_pair([&](const DataValue& name, const DataValue& value) {
    if (name.text() == key) found = &value;
  });
  return *found;
}

DataValue* DataTree::make(DataValue::Content content) {
  const auto* text = std::get_if<std::string>(&content);
  spend(sizeof(DataValue) + (text != nullptr ? text->size() : 0));
  return &values_.emplace_back(std::move(content));
}

bool DataTree::append(DataValue& container, bool is_dict, std::span<DataValue* const> values) {
  auto* items = std::get_if<DataValue::Items>(&container.content_);
  if (items == nullptr || items->is_dict != is_dict) return false;
  spend(values.size_bytes());
  items->values.insert(items->values.end(), values.begin(), values.end());
  return true;
}

void DataTree::spend(std::size_t bytes) {
  spent_ += bytes;
  if (spent_ <= limits_.memory_bytes) return;
  throw BadData(fmt::format("its values take more than {} of memory, which is the limit; {}",
                            format_bytes(limits_.memory_bytes), kWriteLess));
}

void DataTree::require_depth(std::size_t depth) const {
  if (depth <= limits_.depth) return;
  throw BadData(
      fmt::format("it holds itself, or nests more than {} deep, which is the limit; give the file "
                  "as torch wrote it",
                  limits_.depth));
}

// A value that holds itself is never measured, so the walk goes round it until it is too deep.
void DataTree::measure(DataValue& value, std::size_t depth, std::uint64_t most_values) const {
  constexpr std::size_t kBytesInAValue = 16;
  if (value.expanded_ != 0) return require_depth(depth + value.height_);
  std::uint64_t expanded = 1 + value.text().size() / kBytesInAValue;
  std::uint32_t height = 0;
  if (const auto* items = std::get_if<DataValue::Items>(&value.content_)) {
    require_depth(depth + 1);
    for (DataValue* item : items->values) {
      measure(*item, depth + 1, most_values);
      expanded += item->expanded_;
      height = std::max(height, item->height_);
    }
    ++height;
  }
  if (expanded > most_values) {
    throw BadData(
        fmt::format("its references repeat to more than {} values, which is the limit at its size; "
                    "give the file as torch wrote it",
                    most_values));
  }
  value.expanded_ = static_cast<std::uint32_t>(expanded);
  value.height_ = height;
}

void DataTree::finish(DataValue* root, std::size_t file_bytes) {
  measure(*root, 0, std::min<std::uint64_t>(limits_.expansion * file_bytes, INT32_MAX));
  root_ = root;
}

DataTree read_data(ReadBytes read, const DataLimits& limits) {
  // A pickle's first two bytes are not zero, so it is taken for UTF-8 and passes unchanged.
  TextReader reader(std::move(read));
  std::string bytes;
  for (std::string_view piece; !(piece = reader.next()).empty(); bytes += piece) {
    if (bytes.size() + piece.size() <= limits.file_bytes) continue;
    throw BadData(fmt::format("it has more than {}, which is the limit; {}",
                              format_bytes(limits.file_bytes), kWriteLess));
  }
  if (!reader.damage().empty()) throw BadData(reader.damage() + "; copy it again");
  DataTree tree(limits);
  if (begins_like_a_pickle(bytes)) {
    tree.finish(unpickle(bytes, tree), bytes.size());
  } else {
    JsonTreeBuilder builder(tree);
    nlohmann::json::sax_parse(bytes, &builder);
    tree.finish(builder.root(), bytes.size());
  }
  return tree;
}

}  // namespace contprof
