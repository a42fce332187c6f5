#include "recorder/sources/nvtx/label.h"

#include <bit>
#include <limits>

#include "base/text.h"
#include "recorder/args.h"
#include "recorder/ring/span.h"

namespace contprof::nvtx {
namespace {

constexpr std::string_view kUnnamed = "(unnamed)";
constexpr std::string_view kForgotten = "(forgotten name)";
// Leaves room for the keys and the payload.
constexpr std::size_t kMaxDomainName = ShortText::kCapacity - 32;

// 4.5 MiB of address space, touched only as it is used.
constinit std::array<StringTable::Set, 1024> string_sets{};
constinit std::array<StringTable::Set, 32> domain_sets{};
constexpr StringTable kStrings(string_sets);
constexpr StringTable kDomains(domain_sets);

bool look_up(const StringTable& table, const void* handle, ShortText& text) {
  if (table.find(std::bit_cast<StringTable::Handle>(handle), text)) return true;
  text.assign(kForgotten);
  return false;
}

// False if it is not whole.
bool read_message(const nvtxEventAttributes_t& attributes, ShortText& text) {
  const nvtxMessageValue_t& message = attributes.message;
  if (attributes.messageType == NVTX_MESSAGE_TYPE_ASCII) return text.assign(message.ascii);
  if (attributes.messageType == NVTX_MESSAGE_TYPE_UNICODE) return text.assign(message.unicode);
  if (attributes.messageType == NVTX_MESSAGE_TYPE_REGISTERED && message.registered != nullptr) {
    return look_up(kStrings, message.registered, text);
  }
  return text.assign(kUnnamed);
}

ArgValue read_payload(const nvtxEventAttributes_t& attributes) {
  const auto& payload = attributes.payload;
  switch (attributes.payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
      if (payload.ullValue <= std::numeric_limits<std::int64_t>::max()) return payload.llValue;
      return static_cast<double>(payload.ullValue);
    case NVTX_PAYLOAD_TYPE_INT64:
      return payload.llValue;
    case NVTX_PAYLOAD_TYPE_DOUBLE:
      return payload.dValue;
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
      return std::int64_t{payload.uiValue};
    case NVTX_PAYLOAD_TYPE_INT32:
      return std::int64_t{payload.iValue};
    case NVTX_PAYLOAD_TYPE_FLOAT:
      return double{payload.fValue};
    default:  // none, or a structure that needs its schema
      return {};
  }
}

void complete(Label& label, bool is_whole, nvtxDomainHandle_t domain, const ArgValue& payload) {
  if (label.name.view().empty()) label.name.assign(kUnnamed);
  ArgsBuilder args;
  if (domain != nullptr) {
    ShortText name;
    is_whole &= look_up(kDomains, domain, name) && name.view().size() <= kMaxDomainName;
    args.add("domain", cut_utf8(name.view(), kMaxDomainName));
  }
  if (!std::holds_alternative<std::monostate>(payload)) args.add("payload", payload);
  label.args.assign(args.bytes());
  if (!is_whole) count_loss(Loss::kTextCut);
}

}  // namespace

void Label::assign(nvtxDomainHandle_t domain, const char* message) {
  complete(*this, name.assign(message), domain, {});
}

void Label::assign(nvtxDomainHandle_t domain, const wchar_t* message) {
  complete(*this, name.assign(message), domain, {});
}

void Label::assign(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  if (attributes == nullptr || attributes->size < sizeof *attributes) return assign(domain, "");
  complete(*this, read_message(*attributes, name), domain, read_payload(*attributes));
}

nvtxDomainHandle_t add_domain(const ShortText& name) {
  return std::bit_cast<nvtxDomainHandle_t>(kDomains.add(name));
}

nvtxStringHandle_t add_string(const ShortText& text) {
  return std::bit_cast<nvtxStringHandle_t>(kStrings.add(text));
}

}  // namespace contprof::nvtx
