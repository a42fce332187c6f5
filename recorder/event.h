// An Event is what every reader yields, and every exporter and analysis takes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace contprof {

// The numbers are stored in rings. Dumps store the names. Add at the end.
enum class Category : std::uint8_t {
  kOp,          // a torch op or autograd node
  kAnnotation,  // a record_function range
  kSpan,
  kStep,         // number: its index
  kObservation,  // a latency measured elsewhere, which ends when it was reported
  kMark,
  kCounter,  // args: value
  kSample,   // number: how many samples in a row saw this stack and state
  kNvtx,     // an NVTX range
  kGap,      // a time in which a source was off; args: reason
  // The next six come from CUPTI. Their number is the correlation id, which links a call to the
  // work that it launched. For all but the first, `tid` is the stream, and args has the device.
  kCudaCall,
  kKernel,  // its name is mangled
  kMemcpy,
  kMemset,
  kGpuSync,
  kGpuPending,   // work that had not finished by `end`
  kNativeStack,  // one thread's, asked for at `start` and taken by `end`
  kCollective,   // from its enqueueing to its completion; number: its place in its group
  kGc,           // a garbage collection; args: generation, collected
  kCompile,      // torch.compile at work; args: function, file, line, reason
  kUsage,        // what one thread got in this time; args: cpu_us, run_queue_us
  // What an asyncio task did: it ran (kOnCpu), or it awaited at this stack. Its number is that of
  // the spans that the task began.
  kTask,
  // The next two come only from imported traces.
  kPythonCall,
  kImported,  // of a kind that the recorder does not have; args: cat
};

// Each has a name table of its own, so that a flood of one kind cannot crowd out another.
enum class Vocabulary : std::uint8_t { kOps, kLabels, kCode, kDevice };
inline constexpr std::size_t kVocabularyCount = 4;

enum class Lane : std::uint8_t { kOverview, kDetail };
inline constexpr std::array kLanes{Lane::kOverview, Lane::kDetail};

enum class Placement : std::uint8_t {
  kOverview,    // always
  kUnlessBusy,  // the overview, until the name is found to flood it; then as kIfLong
  kIfLong,      // the overview if it lasts longer than the threshold
};

struct CategoryTraits {
  std::string_view name;
  Vocabulary vocabulary;
  Placement placement;
  bool timed;  // latency rules can watch it
};

inline constexpr std::array kCategories{
    CategoryTraits{"op", Vocabulary::kOps, Placement::kIfLong, true},
    CategoryTraits{"annotation", Vocabulary::kLabels, Placement::kUnlessBusy, true},
    CategoryTraits{"span", Vocabulary::kLabels, Placement::kUnlessBusy, true},
    CategoryTraits{"step", Vocabulary::kLabels, Placement::kUnlessBusy, true},
    CategoryTraits{"observation", Vocabulary::kLabels, Placement::kUnlessBusy, true},
    CategoryTraits{"mark", Vocabulary::kLabels, Placement::kUnlessBusy, false},
    CategoryTraits{"counter", Vocabulary::kLabels, Placement::kUnlessBusy, false},
    CategoryTraits{"sample", Vocabulary::kCode, Placement::kOverview, false},
    CategoryTraits{"nvtx", Vocabulary::kLabels, Placement::kUnlessBusy, true},
    CategoryTraits{"gap", Vocabulary::kLabels, Placement::kUnlessBusy, false},
    CategoryTraits{"cuda_call", Vocabulary::kDevice, Placement::kIfLong, false},
    CategoryTraits{"kernel", Vocabulary::kDevice, Placement::kIfLong, false},
    CategoryTraits{"memcpy", Vocabulary::kDevice, Placement::kIfLong, false},
    CategoryTraits{"memset", Vocabulary::kDevice, Placement::kIfLong, false},
    CategoryTraits{"gpu_sync", Vocabulary::kDevice, Placement::kIfLong, false},
    CategoryTraits{"gpu_pending", Vocabulary::kDevice, Placement::kOverview, false},
    CategoryTraits{"native_stack", Vocabulary::kCode, Placement::kOverview, false},
    CategoryTraits{"collective", Vocabulary::kLabels, Placement::kUnlessBusy, false},
    CategoryTraits{"gc", Vocabulary::kLabels, Placement::kUnlessBusy, false},
    CategoryTraits{"compile", Vocabulary::kLabels, Placement::kOverview, false},
    CategoryTraits{"usage", Vocabulary::kLabels, Placement::kOverview, false},
    CategoryTraits{"task", Vocabulary::kCode, Placement::kOverview, false},
    CategoryTraits{"python_call", Vocabulary::kLabels, Placement::kIfLong, false},
    CategoryTraits{"imported", Vocabulary::kLabels, Placement::kIfLong, false},
};

template <typename Enum>
constexpr std::size_t index_of(Enum value) {
  return static_cast<std::size_t>(value);
}
constexpr const CategoryTraits& traits(Category category) {
  return kCategories[index_of(category)];
}
constexpr bool from_torch(Category category) {
  return category == Category::kOp || category == Category::kAnnotation;
}

constexpr bool is_on_device(Category category) {
  return category >= Category::kKernel && category <= Category::kGpuPending;
}

using Flags = std::uint8_t;
// It had not ended when the recording did.
inline constexpr Flags kUnfinished = 1;
// It may overlap other ranges of its thread in part. Ranges without this flag nest strictly.
inline constexpr Flags kOverlapping = 2;
inline constexpr Flags kHoldsGil = 4;
inline constexpr Flags kOnCpu = 8;
// The stack's outermost frames are missing.
inline constexpr Flags kStackCut = 16;
// A collective that ended in an error or a timeout.
inline constexpr Flags kFailed = 32;
inline constexpr Flags kWaitsForGil = 64;
// The thread could run, and had no CPU.
inline constexpr Flags kWaitsForCpu = 128;

struct Frame {
  std::string_view function;
  std::string_view file;
  std::uint32_t line = 0;
};

// Views last only for the call that delivers the event.
struct Event {
  Category category = Category::kOp;
  Flags flags = 0;
  std::uint32_t tid = 0;
  std::int64_t start_ns = 0;  // since the epoch
  std::int64_t end_ns = 0;
  std::uint64_t number = 0;  // see Category
  std::string_view name;
  std::string_view args;         // see args.h
  std::span<const Frame> stack;  // outermost first
};

}  // namespace contprof
