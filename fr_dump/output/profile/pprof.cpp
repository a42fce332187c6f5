#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"
#include "fr_dump/input/memory/reports.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/spill/text_store.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/output/common/exporter.h"
#include "fr_dump/output/profile/profile.h"

namespace contprof::profile {
namespace {

using protozero::pbf_writer;
using Field = protozero::pbf_tag_type;

// The fields of profile.proto, by message.
constexpr Field kSampleType = 1, kSample = 2, kMapping = 3, kLocation = 4, kFunction = 5,
                kString = 6, kTimeNanos = 9, kDurationNanos = 10, kPeriodType = 11, kPeriod = 12,
                kComment = 13, kDefaultSampleType = 14;
constexpr Field kId = 1;  // of a mapping, a location or a function
constexpr Field kTypeName = 1, kTypeUnit = 2;
constexpr Field kSampleLocations = 1, kSampleValues = 2, kSampleLabel = 3;
constexpr Field kLabelKey = 1, kLabelText = 2;
constexpr Field kMappingFile = 5, kMappingHasFunctions = 7, kMappingHasFiles = 8,
                kMappingHasLines = 9;
constexpr Field kLocationMapping = 2, kLocationLine = 4;
constexpr Field kLineFunction = 1, kLineNumber = 2;
constexpr Field kFunctionName = 2, kFunctionFile = 4;

constexpr std::uint64_t kOnlyMapping = 1;

// The owner of the output finishes it.
class BorrowedOutput final : public Output {
 public:
  explicit BorrowedOutput(Output& output) : output_(output) {}
  void write(std::string_view bytes) override { output_.write(bytes); }

 private:
  Output& output_;
};

// A message's fields may come in any order, so each table's entries are written on first use.
class Writer {
 public:
  explicit Writer(Output& output) : output_(gzipped(std::make_unique<BorrowedOutput>(output))) {
    string_id("");
    for (const std::string_view name : kWeightNames) add_type(kSampleType, name, "nanoseconds");
    add_type(kSampleType, "calls", "count");
    add_type(kSampleType, "inuse_space", "bytes");
  }

  void add(const ProfileEntry& entry) {
    constexpr std::size_t kFlushAt = std::size_t{256} << 10;
    std::vector<std::uint64_t> locations;
    for (const Frame& frame : entry.stack) locations.push_back(location_id(frame));
    const ProfileValues& of = entry.values;
    const std::array values{of.wall_ns,   of.cpu_ns, of.gpu_ns,
                            of.traced_ns, of.calls,  of.live_bytes};
    std::string bytes;
    pbf_writer sample(bytes);
    sample.add_packed_uint64(kSampleLocations, locations.rbegin(), locations.rend());
    sample.add_packed_int64(kSampleValues, values.begin(), values.end());
    const auto add_label = [&](std::string_view key, std::string_view text) {
      if (text.empty()) return;
      pbf_writer label(sample, kSampleLabel);
      label.add_int64(kLabelKey, string_id(key));
      label.add_int64(kLabelText, string_id(text));
    };
    add_label("thread", entry.thread);
    add_label("host", entry.info.host);
    add_label("pid", std::to_string(entry.info.pid));
    if (entry.info.rank) add_label("rank", std::to_string(entry.info.rank->rank));
    pbf_writer(buffer_).add_message(kSample, bytes);
    if (buffer_.size() >= kFlushAt) output_->write(std::exchange(buffer_, {}));
  }

  void finish(std::span<const Recording> processes, Weight weight,
              const std::vector<std::string>& missing) {
    const JobClock clock(processes);
    std::int64_t end_ns = clock.begin_ns();
    for (const Recording& process : processes) {
      end_ns = std::max(end_ns, process.info().end_ns + clock.shift_of(process.info()).ns);
    }
    pbf_writer profile(buffer_);
    profile.add_int64(kTimeNanos, clock.begin_ns());
    profile.add_int64(kDurationNanos, end_ns - clock.begin_ns());
    add_type(kPeriodType, kWeightNames[index_of(weight)], "nanoseconds");
    profile.add_int64(kPeriod, 1);
    profile.add_int64(kDefaultSampleType, string_id(kWeightNames[index_of(weight)]));
    for (const std::string& sentence : missing) profile.add_int64(kComment, string_id(sentence));
    {
      // It tells pprof that there is no binary to look for symbols in.
      const std::int64_t program = string_id(processes.front().info().program);
      pbf_writer mapping(profile, kMapping);
      mapping.add_uint64(kId, kOnlyMapping);
      mapping.add_int64(kMappingFile, program);
      for (const Field has : {kMappingHasFunctions, kMappingHasFiles, kMappingHasLines}) {
        mapping.add_bool(has, true);
      }
    }
    output_->write(buffer_);
    output_->finish();
  }

 private:
  std::int64_t string_id(std::string_view text) {
    return strings_.get(text, [&] {
      pbf_writer(buffer_).add_string(kString, valid_utf8(text));
      return string_count_++;
    });
  }

  void add_type(Field field, std::string_view name, std::string_view unit) {
    const std::array ids{string_id(name), string_id(unit)};
    pbf_writer profile(buffer_);
    pbf_writer type(profile, field);
    type.add_int64(kTypeName, ids[0]);
    type.add_int64(kTypeUnit, ids[1]);
  }

  // Without a system name, pprof leaves a name alone instead of trying to demangle it.
  std::uint64_t function_id(const Frame& frame) {
    const std::array ids{string_id(frame.function.empty() ? "(no name)" : frame.function),
                         string_id(frame.file)};
    return functions_.get({reinterpret_cast<const char*>(ids.data()), sizeof ids}, [&] {
      pbf_writer profile(buffer_);
      pbf_writer function(profile, kFunction);
      function.add_uint64(kId, ++function_count_);
      function.add_int64(kFunctionName, ids[0]);
      function.add_int64(kFunctionFile, ids[1]);
      return function_count_;
    });
  }

  std::uint64_t location_id(const Frame& frame) {
    const std::array<std::uint64_t, 2> ids{function_id(frame), frame.line};
    return locations_.get({reinterpret_cast<const char*>(ids.data()), sizeof ids}, [&] {
      pbf_writer profile(buffer_);
      pbf_writer location(profile, kLocation);
      location.add_uint64(kId, ++location_count_);
      location.add_uint64(kLocationMapping, kOnlyMapping);
      pbf_writer line(location, kLocationLine);
      line.add_uint64(kLineFunction, ids[0]);
      line.add_uint64(kLineNumber, ids[1]);
      return location_count_;
    });
  }

  std::unique_ptr<Output> output_;
  std::string buffer_;
  TextCache<std::int64_t> strings_;
  TextCache<std::uint64_t> functions_;
  TextCache<std::uint64_t> locations_;
  std::int64_t string_count_ = 0;
  std::uint64_t function_count_ = 0;
  std::uint64_t location_count_ = 0;
};

void add_live_heap(const Recording& process, Writer& writer, std::vector<std::string>& missing) {
  for (const MemoryReport& report : read_memory(process).reports) {
    RecordingInfo info = process.info();
    info.pid = report.pid;
    const memory::HeapProfile& heap = report.heap;
    for (const memory::HeapSite& site : heap.sites) {
      std::vector<Frame> stack;
      for (const OwnedFrame& frame : site.stack)
        stack.push_back({frame.function, frame.file, frame.line});
      if (stack.empty() || site.library != "python") stack.push_back({site.library, {}, 0});
      writer.add({info, {}, stack, {.live_bytes = site.bytes}});
    }
    if (heap.left_out_bytes != 0)
      writer.add({info,
                  {},
                  std::array{Frame{"(small stacks)", {}, 0}},
                  {.live_bytes = heap.left_out_bytes}});
    if (heap.begin_ns != 0) {
      missing.push_back(fmt::format("inuse_space of pid {} has only what was allocated {}",
                                    report.pid, period_text({heap.begin_ns, heap.end_ns})));
    }
  }
}

}  // namespace

void write_pprof(std::span<Recording> processes, const ExportOptions& options, Output& output) {
  Writer writer(output);
  bool is_empty = true;
  auto missing = for_each_profile_entry(processes, [&](const ProfileEntry& entry) {
    is_empty = is_empty && entry.values.of(options.weight) == 0;
    writer.add(entry);
  });
  for (const Recording& process : processes) add_live_heap(process, writer, missing);
  writer.finish(processes, options.weight, missing);
  if (is_empty) options.warn(no_time_in_profile(options.weight));
}

}  // namespace contprof::profile
