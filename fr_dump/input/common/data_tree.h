// A DataTree is the plain data of a pickle or of JSON: numbers, text, lists and dicts. What a
// pickle refers to many times is held once.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fr_dump/input/common/text_reader.h"

namespace contprof {

// These bound what a file can cost. A fuzzer makes them small, to reach them with a few bytes.
struct DataLimits {
  std::size_t file_bytes = std::size_t{256} << 20;  // after gunzip
  std::size_t memory_bytes = std::size_t{512} << 20;
  std::size_t depth = 64;
  // With every reference followed, there may be this many values for each byte of the file.
  std::size_t expansion = 256;
};

// Its text is a cause and a mend.
struct BadData : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Asked for something of another kind, a DataValue gives nothing, so its readers need few checks.
class DataValue {
 public:
  // Tuples and sets are lists too. In a dict, keys and values alternate.
  struct Items {
    bool is_dict = false;
    std::vector<DataValue*> values;
  };
  using Content = std::variant<std::monostate, bool, std::int64_t, double, std::string, Items>;

  explicit DataValue(Content content = {}) : content_(std::move(content)) {}

  bool is_none() const { return content_.index() == 0; }
  bool is_true() const;
  std::optional<std::int64_t> integer() const;
  std::optional<double> number() const;
  // It may not be valid UTF-8.
  std::string_view text() const;
  std::span<const DataValue* const> list() const { return values_if(/*is_dict=*/false); }
  const DataValue& at(std::size_t index) const;
  const DataValue& operator[](std::string_view key) const;
  void for_each_pair(const auto& visit) const {
    const auto values = values_if(/*is_dict=*/true);
    for (std::size_t i = 0; i + 1 < values.size(); i += 2) visit(*values[i], *values[i + 1]);
  }

 private:
  friend class DataTree;

  std::span<const DataValue* const> values_if(bool is_dict) const;

  Content content_;
  // These are measured once the tree is whole.
  std::uint32_t expanded_ = 0;
  std::uint32_t height_ = 0;
};

class DataTree {
 public:
  explicit DataTree(const DataLimits& limits) : limits_(limits) {}
  DataTree(DataTree&&) = default;
  DataTree(const DataTree&) = delete;

  const DataValue& root() const { return *root_; }

  // The rest is for the readers, and throws BadData at a limit.
  DataValue* make(DataValue::Content content);
  // False if `container` is not of that kind.
  bool append(DataValue& container, bool is_dict, std::span<DataValue* const> values);
  void spend(std::size_t bytes);
  void require_depth(std::size_t depth) const;
  // After this, a walk of the whole tree ends, and takes time in proportion to `file_bytes`.
  void finish(DataValue* root, std::size_t file_bytes);

 private:
  void measure(DataValue& value, std::size_t depth, std::uint64_t most_values) const;

  DataLimits limits_;
  std::deque<DataValue> values_;
  const DataValue* root_ = nullptr;
  std::size_t spent_ = 0;
};

// It reads a pickle or JSON, which may be gzipped. Throws BadData.
DataTree read_data(ReadBytes read, const DataLimits& limits = {});

}  // namespace contprof
