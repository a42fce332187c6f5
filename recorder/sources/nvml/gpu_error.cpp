#include "recorder/sources/nvml/gpu_error.h"

#include <fmt/core.h>

#include <array>

#include "recorder/event_names.h"
#include "recorder/ring/span.h"

namespace contprof::nvml {
namespace {

struct Xids {
  unsigned first;
  unsigned last;
  ErrorKind kind;
};

constexpr bool kFatal = true;
constexpr bool kSurvivable = false;

// After NVIDIA's catalogue, https://docs.nvidia.com/deploy/xid-errors/. An Xid is fatal if that
// calls for a restart or a reset, and 43 is because the program that causes it cannot go on.
// 144 to 150 are mostly harmless, by details that NVML does not give.
// clang-format off
constexpr std::array kXids{
    Xids{8, 8, {"the GPU stopped making progress", Origin::kUnknown, kFatal}},
    Xids{11, 11, {"a bad stream of commands", Origin::kProgram, kFatal}},
    Xids{13, 13, {"a kernel faulted, as by an index out of range", Origin::kProgram, kFatal}},
    Xids{25, 25, {"a bad stream of commands", Origin::kProgram, kFatal}},
    Xids{31, 31, {"an access to an illegal address", Origin::kProgram, kFatal}},
    Xids{32, 32, {"a corrupted stream of commands", Origin::kUnknown, kFatal}},
    Xids{37, 38, {"a firmware error", Origin::kDriver, kSurvivable}},
    Xids{39, 41, {"a copy engine faulted", Origin::kUnknown, kFatal}},
    Xids{43, 43, {"work was stopped after a fault, such as a failed assertion", Origin::kProgram, kFatal}},
    Xids{44, 44, {"a fault while switching contexts", Origin::kUnknown, kSurvivable}},
    Xids{45, 45, {"work was cleared away after a kill or an earlier error", Origin::kUnknown, kSurvivable}},
    Xids{46, 46, {"the GPU timed out", Origin::kUnknown, kFatal}},
    Xids{48, 48, {"an uncorrectable ECC error", Origin::kHardware, kFatal}},
    Xids{54, 54, {"a power cable is not connected", Origin::kHardware, kFatal}},
    Xids{62, 62, {"a microcontroller halted", Origin::kDriver, kFatal}},
    Xids{63, 63, {"a row of memory is to be remapped", Origin::kHardware, kSurvivable}},
    Xids{64, 64, {"a row of memory could not be remapped", Origin::kHardware, kFatal}},
    Xids{66, 67, {"an illegal access by the driver", Origin::kDriver, kSurvivable}},
    Xids{69, 69, {"an illegal command", Origin::kProgram, kFatal}},
    Xids{74, 74, {"an NVLink error", Origin::kHardware, kFatal}},
    Xids{79, 79, {"the GPU has fallen off the bus", Origin::kHardware, kFatal}},
    Xids{92, 92, {"a high rate of corrected ECC errors", Origin::kHardware, kSurvivable}},
    Xids{93, 93, {"wear of the InfoROM", Origin::kUnknown, kSurvivable}},
    Xids{94, 94, {"an uncorrectable memory error, contained to one program", Origin::kHardware, kFatal}},
    Xids{95, 95, {"an uncorrectable memory error that was not contained", Origin::kHardware, kFatal}},
    Xids{106, 107, {"a test message", Origin::kUnknown, kSurvivable}},
    Xids{109, 109, {"a context switch timed out", Origin::kUnknown, kFatal}},
    Xids{119, 119, {"the GPU's firmware did not answer", Origin::kDriver, kFatal}},
    Xids{120, 120, {"the GPU's firmware failed", Origin::kDriver, kFatal}},
    Xids{121, 121, {"corrected errors on the link to the CPU", Origin::kHardware, kSurvivable}},
    Xids{136, 136, {"an NVLink failed to train", Origin::kHardware, kFatal}},
    Xids{137, 137, {"an illegal access to a peer's memory over NVLink", Origin::kUnknown, kSurvivable}},
    Xids{140, 140, {"an ECC error that was not recovered from", Origin::kHardware, kFatal}},
    Xids{141, 141, {"an error in CUDA's fast path", Origin::kUnknown, kSurvivable}},
    Xids{144, 150, {"an NVLink error", Origin::kHardware, kSurvivable}},
    Xids{152, 153, {"an error of the deep learning accelerator", Origin::kUnknown, kSurvivable}},
    Xids{154, 154, {"the recovery that the GPU needs has changed", Origin::kUnknown, kSurvivable}},
    Xids{157, 157, {"a resource could not be retired", Origin::kHardware, kSurvivable}},
    Xids{160, 161, {"a channel of memory is being retired", Origin::kHardware, kSurvivable}},
    Xids{162, 165, {"a change in power smoothing", Origin::kHardware, kSurvivable}},
    Xids{171, 172, {"an uncorrectable ECC error", Origin::kHardware, kFatal}},
};
// clang-format on

struct OriginText {
  std::string_view name;
  std::string_view verdict;
};

constexpr std::array kOrigins{
    OriginText{"unknown", "That does not tell whether the program or the hardware is at fault"},
    OriginText{"program", "That usually means a fault in the program, or in another on this GPU"},
    OriginText{"driver",
               "That usually means a fault in the driver or the hardware, not in the program"},
    OriginText{"hardware", "That usually means a fault in the hardware, not in the program"},
};

}  // namespace

ErrorKind kind_of_xid(unsigned xid) {
  for (const Xids& xids : kXids) {
    if (xids.first <= xid && xid <= xids.last) return xids.kind;
  }
  // Nearly all the others call for a restart.
  return {"see NVIDIA's catalogue of Xids", Origin::kUnknown, kFatal};
}

void record(const GpuError& error) {
  ArgsBuilder args;
  args.add("device", std::int64_t{error.device});
  if (error.xid != 0) args.add("xid", std::int64_t{error.xid});
  args.add("error", error.kind.meaning).add("usually", kOrigins[index_of(error.kind.origin)].name);
  args.add("fatal", std::int64_t{error.kind.is_fatal ? 1 : 0});
  args.add("count", static_cast<std::int64_t>(error.count));
  record_mark(kGpuErrorName, args.bytes());
}

std::string describe(const GpuError& error) {
  return fmt::format("GPU {} reported {}: {}. {}", error.device,
                     error.xid != 0 ? fmt::format("Xid {}", error.xid) : "an error",
                     error.kind.meaning, kOrigins[index_of(error.kind.origin)].verdict);
}

}  // namespace contprof::nvml
