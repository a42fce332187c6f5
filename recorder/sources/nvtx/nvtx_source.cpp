#include "recorder/sources/nvtx/nvtx_source.h"

#include <nvtx3/nvToolsExtPayload.h>

#include <type_traits>

#include "base/environment.h"
#include "recorder/sources/nvtx/ranges.h"

namespace contprof::nvtx {
namespace {

constinit std::atomic<bool> is_built{false};

constinit std::atomic<bool> recording{false};

bool is_on() { return recording.load(std::memory_order_relaxed); }

template <typename Message>
void mark(nvtxDomainHandle_t domain, const Message* message) noexcept {
  if (!is_on()) return;
  Label label;
  label.assign(domain, message);
  record_mark(label.name.view(), label.args.view());
}

template <typename Message>
nvtxRangeId_t start(nvtxDomainHandle_t domain, const Message* message) noexcept {
  if (!is_on()) return unused_range_id();
  Label label;
  label.assign(domain, message);
  return start_range(label);
}

void end(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t id) noexcept { end_started_range(id); }

template <typename Message>
int push(nvtxDomainHandle_t domain, const Message* message) noexcept {
  PushedRanges* stacks = PushedRanges::of_this_thread();
  if (stacks == nullptr) {
    if (is_on()) count_loss(Loss::kNoThreadSlot);
    return PushedRanges::kError;
  }
  const auto [range, level] = stacks->push(domain);
  if (is_on()) {
    range.label.assign(domain, message);
    range.begin(0);
  }
  return level;
}

int pop(nvtxDomainHandle_t domain) noexcept {
  PushedRanges* stacks = PushedRanges::of_this_thread();
  return stacks != nullptr ? stacks->pop(domain) : PushedRanges::kError;
}

template <typename Char>
ShortText copy_of(const Char* text) {
  ShortText copy;
  if (!copy.assign(text) && is_on()) count_loss(Loss::kTextCut);
  return copy;
}

template <typename Char>
nvtxDomainHandle_t create_domain(const Char* name) noexcept {
  return add_domain(copy_of(name));
}

template <typename Char>
nvtxStringHandle_t register_string(nvtxDomainHandle_t /*domain*/, const Char* text) noexcept {
  return add_string(copy_of(text));
}

template <auto function, typename Result, typename... Arguments>
Result in_default_domain(Arguments... arguments) noexcept {
  return function(nullptr, arguments...);
}

// A group of NVTX's function pointers. It turns those that we leave alone into no-ops.
class FunctionGroup {
 public:
  FunctionGroup(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &table_, &size_) == 0) table_ = nullptr;
  }

  bool exists() const { return table_ != nullptr; }

  template <typename Function>
  void set(unsigned id, std::type_identity_t<Function> function) const {
    if (!exists() || id >= size_ || table_[id] == nullptr) return;
    *table_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

// One name gives the id and the type, so the compiler checks each function against the header.
#define SET(group, name, function) \
  module.set<nvtx##name##_impl_fntype>(NVTX_CBID_##group##_##name, function)

void fill_core(const FunctionGroup& module) {
  SET(CORE, MarkEx, in_default_domain<mark<nvtxEventAttributes_t>>);
  SET(CORE, MarkA, in_default_domain<mark<char>>);
  SET(CORE, MarkW, in_default_domain<mark<wchar_t>>);
  SET(CORE, RangeStartEx, in_default_domain<start<nvtxEventAttributes_t>>);
  SET(CORE, RangeStartA, in_default_domain<start<char>>);
  SET(CORE, RangeStartW, in_default_domain<start<wchar_t>>);
  SET(CORE, RangeEnd, in_default_domain<end>);
  SET(CORE, RangePushEx, in_default_domain<push<nvtxEventAttributes_t>>);
  SET(CORE, RangePushA, in_default_domain<push<char>>);
  SET(CORE, RangePushW, in_default_domain<push<wchar_t>>);
  SET(CORE, RangePop, in_default_domain<pop>);
}

void fill_domains(const FunctionGroup& module) {
  SET(CORE2, DomainMarkEx, mark);
  SET(CORE2, DomainRangeStartEx, start);
  SET(CORE2, DomainRangeEnd, end);
  SET(CORE2, DomainRangePushEx, push);
  SET(CORE2, DomainRangePop, pop);
  SET(CORE2, DomainRegisterStringA, register_string);
  SET(CORE2, DomainRegisterStringW, register_string);
  SET(CORE2, DomainCreateA, create_domain);
  SET(CORE2, DomainCreateW, create_domain);
}

#undef SET

// Structured payloads are not read, but these calls pair with the plain ones. NCCL pushes plainly,
// and pops with a payload.
int push_with_payload(nvtxDomainHandle_t domain, const void* /*data*/,
                      std::size_t /*count*/) noexcept {
  return push(domain, "");
}

int pop_with_payload(nvtxDomainHandle_t domain, const void* /*data*/,
                     std::size_t /*count*/) noexcept {
  return pop(domain);
}

nvtxRangeId_t start_with_payload(nvtxDomainHandle_t domain, const void* /*data*/,
                                 std::size_t /*count*/) noexcept {
  return start(domain, "");
}

void end_with_payload(nvtxDomainHandle_t domain, nvtxRangeId_t id, const void* /*data*/,
                      std::size_t /*count*/) noexcept {
  end(domain, id);
}

}  // namespace

NvtxSource::NvtxSource() { is_built.store(true); }

NvtxSource& NvtxSource::instance() {
  static auto* const source = new NvtxSource;
  return *source;
}

bool NvtxSource::exists() { return is_built.load(); }

void NvtxSource::start() {
  has_ever_started_.store(true);
  const std::string why_not =
      wanted_ ? claim_variable("NVTX_INJECTION64_PATH", "NVTX") : "nvtx=off";
  set_recording(why_not.empty());
  status_.set(why_not.empty() ? "on" : "off: " + why_not);
}

// The variable stays, so that a library that first calls NVTX now is there for the next start.
void NvtxSource::stop(bool /*exiting*/) {
  set_recording(false);
  status_.set("off: stopped");
}

void NvtxSource::after_fork() {
  set_recording(false);
  status_.reset_after_fork();
}

bool install_callbacks(NvtxGetExportTableFunc_t get_export_table) {
  if (get_export_table == nullptr) return false;
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr || callbacks->struct_size < sizeof *callbacks) return false;
  const FunctionGroup core(*callbacks, NVTX_CB_MODULE_CORE);
  if (!core.exists()) return false;
  fill_core(core);
  fill_domains(FunctionGroup(*callbacks, NVTX_CB_MODULE_CORE2));
  return true;
}

void install_extension(void* module_info) {
  const auto* module = static_cast<const nvtxExtModuleInfo_t*>(module_info);
  if (module == nullptr || module->moduleId != NVTX_EXT_PAYLOAD_MODULEID ||
      module->segmentsCount == 0)
    return;
  const auto set = [&segment = module->segments[0]](std::size_t id, auto* function) {
    if (id < segment.slotCount)
      segment.functionSlots[id] = reinterpret_cast<std::intptr_t>(function);
  };
  set(NVTX3EXT_CBID_nvtxRangePushPayload, push_with_payload);
  set(NVTX3EXT_CBID_nvtxRangePopPayload, pop_with_payload);
  set(NVTX3EXT_CBID_nvtxRangeStartPayload, start_with_payload);
  set(NVTX3EXT_CBID_nvtxRangeEndPayload, end_with_payload);
}

void set_recording(bool on) { recording.store(on, std::memory_order_relaxed); }

}  // namespace contprof::nvtx
