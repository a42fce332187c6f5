#include "recorder/sources/heap/live_heap.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"

namespace contprof::heap {
namespace {

constexpr std::int64_t kShortestInterval = 128 << 10;
// With more, buckets would overflow. These give the largest site's size to about 4%.
constexpr double kSamplesKept = kSlots / 5.0;
constexpr double kShareOfTime = 0.005;
constexpr std::size_t kMostPeriods = 16;
constexpr std::size_t kMostSites = 256;

// glibc has small blocks in the program's heap, and in arenas that begin at multiples of 64 MiB.
// mallinfo() would say more, but it stops all allocation while it walks the free ones.
std::int64_t size_of_arenas() {
  const std::string maps = read_whole_file("/proc/self/maps");
  std::int64_t bytes = object_arena_bytes.load(kRelaxed);
  for (const std::string_view line : split(maps, '\n')) {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    const char* const line_end = line.data() + line.size();
    const char* dash = std::from_chars(line.data(), line_end, begin, 16).ptr;
    if (dash != line_end) std::from_chars(dash + 1, line_end, end, 16);
    const bool is_arena =
        begin % (64 * memory::kMiB) == 0 && line.ends_with(" rw-p 00000000 00:00 0 ");
    if (is_arena || line.ends_with("[heap]")) bytes += static_cast<std::int64_t>(end - begin);
  }
  return bytes;
}

}  // namespace

LiveHeap::LiveHeap(InterpreterReader* reader, const MallocHooks& hooks)
    : reader_(reader), hooks_(hooks), arenas_at_first_(size_of_arenas()) {
  // The other way to read a stack would take one of the program's descriptors.
  if (reader_ != nullptr && reader_->memory().uses_proc()) reader_ = nullptr;
  totals_.begin_ns = totals_.end_ns = now() * kTickNs;
  totals_.period_ns = memory::kSecond / 2;
  totals_.interval = kShortestInterval;
  if (!begin_sampling(reader_, totals_.interval)) throw std::bad_alloc();
}

// Code that has been freed since has no name, and its stack then begins inside it.
LiveHeap::Site& LiveHeap::site_of(const Sample& sample) {
  std::string library = hooks_.library_at(sample.caller);
  const auto is_from = [&](const void* place) {
    return library == hooks_.library_at(reinterpret_cast<Address>(place));
  };
  // The interpreter's call to malloc can be a jump, which leaves our own hook as the caller.
  if (reader_ != nullptr && (is_from(reader_->layout().code_type) || is_from(&object_arena_bytes)))
    library = "python";
  std::string key = library;
  for (const RawFrame& frame : sample.frames) {
    const std::array<std::uint64_t, 2> place{frame.code,
                                             static_cast<std::uint64_t>(frame.position)};
    key.append(reinterpret_cast<const char*>(place.data()), sizeof place);
  }
  const auto [found, is_new] = sites_.try_emplace(std::move(key));
  Site& site = found->second;
  if (!is_new) return site;
  site.library = std::move(library);
  site.lows.resize(periods_);
  for (std::span frames = sample.frames; reader_ != nullptr && !frames.empty();
       frames = frames.first(frames.size() / 2)) {
    if (reader_->name_frames(frames, site.stack)) break;
    site.stack = {};
  }
  return site;
}

void LiveHeap::read_samples() {
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    const std::uint64_t serial = serial_in(slot);
    if (serial == known_[slot].serial) continue;
    const std::optional<Sample> sample = serial != 0 ? read_sample(slot, serial) : std::nullopt;
    known_[slot] = sample ? Known{serial, sample->bytes, &site_of(*sample)} : Known{};
  }
}

// A sample that stands for less than its share is kept by chance, and then stands for that share.
void LiveHeap::thin_out() {
  double total = 0;
  for (const Known& known : known_) total += known.bytes;
  const double share = total / kSamplesKept;
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    Known& known = known_[slot];
    if (known.site == nullptr || known.bytes >= 0.8 * share) continue;
    if (std::uniform_real_distribution(0.0, share)(random_) < known.bytes) {
      known.bytes = share;
    } else {
      if (serial_in(slot) == known.serial) drop_sample(slot);
      known = {};
    }
  }
  totals_.interval =
      std::max(kShortestInterval, static_cast<std::int64_t>(std::max(share, affordable_interval_)));
  set_interval(totals_.interval);
}

void LiveHeap::end_period() {
  for (auto& [key, site] : sites_)
    site.lows.push_back(static_cast<std::int64_t>(std::exchange(site.low, site.bytes)));
  totals_.arenas_grown = size_of_arenas() - arenas_at_first_;
  if (++periods_ < kMostPeriods) return;
  periods_ /= 2;
  totals_.period_ns *= 2;
  for (auto& [key, site] : sites_) {
    for (std::size_t i = 0; i < periods_; ++i)
      site.lows[i] = std::min(site.lows[2 * i], site.lows[2 * i + 1]);
    site.lows.resize(periods_);
  }
}

void LiveHeap::update(std::string lacks) {
  totals_.lacks = std::move(lacks);
  const std::int64_t before = std::exchange(totals_.end_ns, now() * kTickNs);
  const SampleCounts counts = take_counts();
  totals_.lost_samples += counts.lost;
  const double cost = static_cast<double>(counts.time * kTickNs) /
                      static_cast<double>(std::max(totals_.end_ns - before, memory::kSecond / 4));
  affordable_interval_ =
      static_cast<double>(totals_.interval) * std::clamp(cost / kShareOfTime, 0.7, 8.0);

  read_samples();
  thin_out();
  for (auto& [key, site] : sites_) site.bytes = 0;
  for (const Known& known : known_) {
    if (known.site != nullptr) known.site->bytes += std::max(known.bytes, 1.0);
  }
  std::erase_if(sites_, [](const auto& entry) { return entry.second.bytes == 0; });
  for (auto& [key, site] : sites_) site.low = std::min(site.low, site.bytes);
  while (totals_.end_ns - totals_.begin_ns >=
         static_cast<std::int64_t>(periods_ + 1) * totals_.period_ns) {
    end_period();
  }
}

memory::HeapProfile LiveHeap::profile() const {
  std::vector<const Site*> largest;
  for (const auto& [key, site] : sites_) largest.push_back(&site);
  std::ranges::sort(largest, std::greater(), &Site::bytes);
  memory::HeapProfile profile = totals_;
  for (const Site* site : largest) {
    const auto bytes = static_cast<std::int64_t>(site->bytes);
    if (profile.sites.size() == kMostSites) {
      profile.left_out_bytes += bytes;
      continue;
    }
    profile.sites.push_back({{}, site->library, bytes, site->lows});
    for (const PythonFrame& frame : site->stack.frames)
      profile.sites.back().stack.push_back({frame.code->function, frame.code->file, frame.line});
  }
  return profile;
}

}  // namespace contprof::heap
