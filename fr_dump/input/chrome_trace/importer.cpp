#include "fr_dump/input/chrome_trace/importer.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/text.h"
#include "fr_dump/input/chrome_trace/conversion.h"
#include "fr_dump/input/chrome_trace/imported_trace.h"
#include "fr_dump/model/clipper.h"

namespace contprof::chrome_trace {
namespace {

constexpr std::string_view kWhatToGive =
    "give a .frd file, or the JSON that export_chrome_trace() wrote";

constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kOtherFormats{{
    {"\x04\x22\x4d\x18", "it is LZ4; name a dump as a file, not a pipe, or unpack a trace"},
    {"\x28\xb5\x2f\xfd", "it is compressed with zstd; pipe it in: zstd -dc FILE | fr-dump -"},
    {"\xfd\x37\x7a\x58", "it is compressed with xz; pipe it in: xz -dc FILE | fr-dump -"},
    {"BZh", "it is compressed with bzip2; pipe it in: bzip2 -dc FILE | fr-dump -"},
    {"\x1f\x8b", "it is gzipped twice; pipe it in: gzip -dc FILE | fr-dump -"},
    {"PK\x03\x04", "it is a zip archive; unpack it, and name the folder"},
    {"SQLite format", "it is an SQLite database; give the dump or trace that it was made from"},
    {"version https://git-lfs", "it is a Git LFS pointer; run git lfs pull"},
}};

[[noreturn]] void refuse_other(std::string_view text, const std::string& damage) {
  constexpr std::size_t kTarMagicAt = 257;
  constexpr std::size_t kQuoted = 24;
  if (text.empty()) {
    throw BadTrace(fmt::format("{}; {}", damage.empty() ? "it is empty" : damage, kWhatToGive));
  }
  for (const auto& [magic, advice] : kOtherFormats) {
    if (text.starts_with(magic)) throw BadTrace(std::string(advice));
  }
  if (text.size() > kTarMagicAt && text.substr(kTarMagicAt).starts_with("ustar")) {
    throw BadTrace("it is a tar archive; unpack it, and name the folder");
  }
  throw BadTrace(fmt::format("it begins with '{}', not with a JSON object or a list of them; {}",
                             printable(cut_utf8(text, kQuoted)), kWhatToGive));
}

[[noreturn]] void refuse_empty(const TraceDamage& damage, const Tally& tally,
                               const std::string& text_damage) {
  std::string cause = "it has no events; export the trace after the profiler has been active";
  if (tally.lost.contains("bad_time")) {
    cause = "none of its events has a usable ts; that must be a number of microseconds";
  } else if (damage.unreadable != 0) {
    cause = fmt::format("its events are malformed or have no ph, from byte {} on; {}",
                        damage.first_unreadable, kWhatToGive);
  } else if (damage.is_unclosed) {
    cause = (text_damage.empty() ? "it is cut short or malformed" : text_damage) +
            " before its first event; copy or export it again";
  } else if (!damage.has_list) {
    cause = fmt::format("it has no list of traceEvents; {}", kWhatToGive);
  }
  throw BadTrace(cause);
}

void warn_of(const TraceDamage& damage, const Tally& tally, std::vector<std::string>& warnings) {
  if (damage.unreadable != 0) {
    warnings.push_back(fmt::format("skipped what is not a readable event in {} {}, from byte {}",
                                   damage.unreadable, damage.unreadable == 1 ? "place" : "places",
                                   damage.first_unreadable));
  }
  if (damage.is_unclosed) {
    warnings.push_back(fmt::format(
        "the trace is cut short, {}; this is what came before",
        damage.ends_in_an_event ? "in the middle of an event" : "without its closing bracket"));
  }
  if (const auto skipped = tally.lost.find("bad_time"); skipped != tally.lost.end()) {
    warnings.push_back(fmt::format("skipped events without a usable ts: {}", skipped->second));
  }
}

bool has_key(std::string_view text, std::string_view quoted) {
  for (std::size_t at = 0; (at = text.find(quoted, at)) != std::string_view::npos;) {
    at += quoted.size();
    if (Scanner(text.substr(at), Quotes::kStrict).take(':')) return true;
  }
  return false;
}

class ImportedSource final : public StoredSource {
 public:
  ImportedSource(std::shared_ptr<const ImportedProcess> process, Period range)
      : process_(std::move(process)), info_(process_->info), coverage_(Coverage::of(info_)) {
    coverage_.is_cut = true;
    coverage_.range = info_.time().within(range);
    coverage_.normalize();
    if (!range.contains(info_.time())) describe_cut(coverage_, coverage_.range.begin_ns, info_);
  }

  const RecordingInfo& info() const override { return info_; }
  const std::vector<std::string>& warnings() const override { return process_->warnings; }
  Coverage coverage() const override { return coverage_; }
  std::uint64_t expected_events() const override { return process_->events; }

  void read(EventSink& sink) override {
    Clipper clipper(coverage_.range, sink);

    sink.begin(info_);
    for (const Section section : {Section::kOpen, Section::kOverview, Section::kDetail}) {
      sink.section(section);
      RecordFile<Record>::Reader reader(process_->store->file,
                                        process_->sections[index_of(section)], [&](Period block) {
                                          return coverage_.range.meets(block) &&
                                                 sink.wants(section, block.begin_ns, block.end_ns);
                                        });
      for (Record record; reader.next(record);) {
        const Head& head = record.head;
        const std::vector<Frame> frames = process_->store->stacks.frames(head.stack);
        clipper.event({head.category, head.flags, head.tid, head.start_ns, head.end_ns, head.number,
                       record.name, record.args, frames});
      }
      clipper.flush();
    }
    sink.end(info_);
  }

 private:
  std::shared_ptr<const ImportedProcess> process_;
  RecordingInfo info_;
  Coverage coverage_;
};

}  // namespace

Importer::Processes Importer::import_text(ReadBytes read) {
  TextReader text(std::move(read));
  TraceReader reader(text, limits_.event_bytes);
  if (const std::string_view head = reader.upcoming(); !begins_like_a_trace(head)) {
    refuse_other(head, text.damage());
  }
  std::vector<ImportedProcess> all;
  bool has_more = true;
  // `cat` makes one file of several traces.
  while (has_more && begins_like_a_trace(reader.upcoming())) {
    Conversion conversion(limits_);
    const TraceDamage damage = reader.read_trace(conversion);
    if (const std::uint64_t count = damage.unreadable + (damage.ends_in_an_event ? 1 : 0)) {
      conversion.tally().lost["damaged_in_file"] = count;
    }
    std::vector<ImportedProcess> processes = conversion.finish(store_);
    if (processes.empty() && all.empty()) refuse_empty(damage, conversion.tally(), text.damage());
    if (processes.empty()) break;
    warn_of(damage, conversion.tally(), processes.front().warnings);
    std::ranges::move(processes, std::back_inserter(all));
    if (all.size() > kMostProcesses) {
      throw BadTrace(fmt::format("it has more than {} processes, which is the limit; split it",
                                 kMostProcesses));
    }
    has_more = !reader.upcoming().empty();
  }
  std::vector<std::string>& warnings = all.front().warnings;
  if (has_more) warnings.emplace_back("ignored what follows the trace, which is not another");
  if (!text.damage().empty()) warnings.push_back(text.damage());
  Processes shared;
  for (ImportedProcess& process : all) {
    shared.push_back(std::make_shared<const ImportedProcess>(std::move(process)));
  }
  return shared;
}

Importer::Processes Importer::import_file(const std::string& path) {
  try {
    return import_text(open_input(path));
  } catch (const BadTrace& error) {
    throw BadTrace(input_name(path) + " is not a contprof dump, and as a trace " + error.what());
  }
}

bool is_head_of_trace(std::string_view bytes) {
  const std::string decoded = text_in_head(bytes);
  const std::string_view text = without_lead(decoded);
  return begins_like_a_trace(text) &&
         (has_key(text, "\"traceEvents\"") || has_key(text, "\"deviceProperties\"") ||
          has_key(text, "\"distributedInfo\"") || has_key(text, "\"baseTimeNanoseconds\"") ||
          (has_key(text, "\"ph\"") && has_key(text, "\"pid\"")));
}

std::unique_ptr<StoredSource> open_imported(std::shared_ptr<const ImportedProcess> process,
                                            Period range) {
  return std::make_unique<ImportedSource>(std::move(process), range);
}

}  // namespace contprof::chrome_trace
