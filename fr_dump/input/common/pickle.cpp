#include "fr_dump/input/common/pickle.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "base/text.h"

namespace contprof {
namespace {

// The names are those of Python's pickletools.
enum class Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kInst = 'i',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2,
  kTuple3,
  kNewTrue,
  kNewFalse,
  kLong1,
  kShortBinUnicode = 0x8c,
  kBinUnicode8,
  kBinBytes8,
  kEmptySet,
  kAddItems,
  kFrozenSet,
  kStackGlobal = 0x93,
  kMemoize,
  kFrame,
};

class Unpickler {
 public:
  Unpickler(std::string_view bytes, DataTree& tree) : bytes_(bytes), tree_(tree) {}

  DataValue* run() {
    for (Opcode code{}; (code = static_cast<Opcode>(take_unsigned(1))) != Opcode::kStop;)
      step(code);
    require(stack_.size() == 1 && marks_.empty());
    return stack_.back();
  }

 private:
  void require(bool is_sound) const {
    if (is_sound) return;
    throw BadData(fmt::format(
        "its pickle is malformed, or holds more than plain data, at byte {}; give the file as "
        "torch wrote it",
        at_ - 1));
  }

  [[noreturn]] static void refuse_global(std::string_view module, std::string_view name) {
    throw BadData(
        fmt::format("its pickle names the global {}.{}, and a pickle is read only as data; give "
                    "the file as torch wrote it",
                    printable(short_text(module)), printable(short_text(name))));
  }

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size() - at_) {
      throw BadData("its pickle is cut short; copy it again once its writer has finished");
    }
    at_ += count;
    return bytes_.substr(at_ - count, count);
  }

  std::uint64_t take_unsigned(std::size_t count) {
    std::uint64_t value = 0;
    const std::string_view digits = take(count);
    for (std::size_t i = count; i-- > 0;) value = value << 8 | static_cast<std::uint8_t>(digits[i]);
    return value;
  }

  std::string_view take_line() {
    const std::string_view line = take(std::min(bytes_.find('\n', at_), bytes_.size()) - at_);
    take(1);
    return line;
  }

  // One that is too large for 64 bits becomes a double.
  DataValue::Content take_signed(std::size_t count) {
    if (count == 0) return std::int64_t{0};
    if (count > sizeof(std::int64_t)) {
      const std::size_t dropped = take(count - sizeof(std::int64_t)).size();
      const auto top = static_cast<std::int64_t>(take_unsigned(sizeof(std::int64_t)));
      return std::ldexp(static_cast<double>(top), static_cast<int>(8 * dropped));
    }
    const std::size_t unused_bits = 64 - 8 * count;
    return static_cast<std::int64_t>(take_unsigned(count) << unused_bits) >> unused_bits;
  }

  // Nothing may reach below the last mark.
  std::size_t start_of_last(std::size_t count) const {
    require(stack_.size() >= count + (marks_.empty() ? 0 : marks_.back()));
    return stack_.size() - count;
  }

  std::size_t pop_mark() {
    require(!marks_.empty());
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  // The stack and the marks grow and shrink, so only their room counts against the limit.
  template <typename T>
  void grow(std::vector<T>& items, T item) {
    if (items.size() == items.capacity()) tree_.spend(items.size() * sizeof(std::size_t));
    items.push_back(item);
  }

  void push(DataValue::Content content) { grow(stack_, tree_.make(std::move(content))); }
  void push_text(std::size_t length_bytes) { push(std::string(take(take_unsigned(length_bytes)))); }

  void make_tuple(std::size_t start) {
    DataValue* tuple = tree_.make(DataValue::Items{});
    tree_.append(*tuple, /*is_dict=*/false, std::span(stack_).subspan(start));
    stack_.resize(start);
    grow(stack_, tuple);
  }

  // The container is the value below `start`.
  void add_items(std::size_t start, bool is_dict) {
    const auto items = std::span(stack_).subspan(start);
    start_of_last(items.size() + 1);
    require((!is_dict || items.size() % 2 == 0) &&
            tree_.append(*stack_[start - 1], is_dict, items));
    stack_.resize(start);
  }

  void put(std::uint64_t index) {
    if (index >= memo_.size()) {
      tree_.spend((index + 1 - memo_.size()) * sizeof(void*));
      memo_.resize(index + 1);
    }
    memo_[index] = stack_[start_of_last(1)];
  }

  void get(std::uint64_t index) {
    require(index < memo_.size() && memo_[index] != nullptr);
    grow(stack_, memo_[index]);
  }

  void step(Opcode code) {
    using enum Opcode;
    switch (code) {
      case kProto:
        take(1);
        return;
      case kFrame:  // only a hint for buffering
        take(8);
        return;
      case kMark:
        return grow(marks_, stack_.size());
      case kNone:
        return push({});
      case kNewTrue:
      case kNewFalse:
        return push(code == kNewTrue);
      case kBinInt:
        return push(take_signed(4));
      case kBinInt1:
      case kBinInt2:
        return push(static_cast<std::int64_t>(take_unsigned(code == kBinInt1 ? 1 : 2)));
      case kLong1:
        return push(take_signed(take_unsigned(1)));
      case kBinFloat:
        return push(std::bit_cast<double>(__builtin_bswap64(take_unsigned(8))));
      case kShortBinUnicode:
      case kShortBinString:
      case kShortBinBytes:
        return push_text(1);
      case kBinUnicode:
      case kBinString:
      case kBinBytes:
        return push_text(4);
      case kBinUnicode8:
      case kBinBytes8:
        return push_text(8);
      case kEmptyList:
      case kEmptyTuple:
      case kEmptySet:
      case kEmptyDict:
        return push(DataValue::Items{code == kEmptyDict, {}});
      case kTuple:
      case kFrozenSet:
        return make_tuple(pop_mark());
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return make_tuple(start_of_last(code == kTuple1 ? 1 : code == kTuple2 ? 2 : 3));
      case kAppend:
        return add_items(start_of_last(1), /*is_dict=*/false);
      case kSetItem:
        return add_items(start_of_last(2), /*is_dict=*/true);
      case kAppends:
      case kAddItems:
      case kSetItems:
        return add_items(pop_mark(), code == kSetItems);
      case kBinPut:
      case kLongBinPut:
        return put(take_unsigned(code == kBinPut ? 1 : 4));
      case kMemoize:
        return put(memo_.size());
      case kBinGet:
      case kLongBinGet:
        return get(take_unsigned(code == kBinGet ? 1 : 4));
      case kGlobal:
      case kInst: {
        const std::string_view module = take_line();
        refuse_global(module, take_line());
      }
      case kStackGlobal:
        refuse_global(stack_[start_of_last(2)]->text(), stack_[start_of_last(1)]->text());
      default:
        require(false);
    }
  }

  std::string_view bytes_;
  std::size_t at_ = 0;
  DataTree& tree_;
  std::vector<DataValue*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<DataValue*> memo_;
};

}  // namespace

bool begins_like_a_pickle(std::string_view bytes) {
  return bytes.size() >= 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

DataValue* unpickle(std::string_view bytes, DataTree& tree) { return Unpickler(bytes, tree).run(); }

}  // namespace contprof
