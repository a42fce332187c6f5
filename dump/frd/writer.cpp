#include "dump/frd/writer.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <utility>

#include "dump/frd/frames.h"
#include "recorder/ring/record.h"

namespace contprof::frd {
namespace {

constexpr std::size_t kMaxTableBytes = std::size_t{96} << 10;
// Half of what readers take, as the memory that a dump needs is the host's.
constexpr std::size_t kBlockEvents = kMaxBlockEvents / 2;
constexpr std::size_t kEntryOverhead = 64;

// malloc keeps what is freed, so without this the host would stay larger after its first dump.
void return_pages(std::vector<std::uint64_t>& column) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* start = column.data();
  std::size_t bytes = column.capacity() * sizeof(std::uint64_t);
  if (std::align(page, page, start, bytes) != nullptr)
    madvise(start, bytes / page * page, MADV_DONTNEED);
}

class Tee final : public EventSink {
 public:
  Tee(EventSink& first, EventSink& second) : first_(first), second_(second) {}

  void begin(const RecordingInfo& info) override { both(&EventSink::begin, info); }
  void section(Section section) override { both(&EventSink::section, section); }
  void event(const Event& event) override { both(&EventSink::event, event); }
  void end(const RecordingInfo& info) override { both(&EventSink::end, info); }

 private:
  void both(auto method, const auto& argument) {
    (first_.*method)(argument);
    (second_.*method)(argument);
  }

  EventSink& first_;
  EventSink& second_;
};

}  // namespace

Writer::Writer(Output& output) : output_(output) {
  for (auto& column : block_.columns) column.reserve(kBlockEvents);
}

Writer::~Writer() {
  for (auto& column : block_.columns) return_pages(column);
}

void Writer::begin(const RecordingInfo& info) { write_frame(encode_header(info)); }

void Writer::section(Section section) {
  write_block();
  block_.section = section;
}

[[gnu::flatten]] void Writer::event(const Event& event) {
  add(event);
  if (block_.size() == kBlockEvents || state_.table_bytes > kMaxTableBytes) write_block();
}

void Writer::open_work(std::span<const Event> ranges) {
  write_block();
  const Section section = std::exchange(block_.section, Section::kOpen);
  block_.is_provisional = true;
  for (const Event& range : ranges) add(range);
  write_frame(encode(block_));
  clear_block();
  block_.is_provisional = false;
  block_.section = section;
}

void Writer::checkpoint(const Checkpoint& news) {
  write_block();
  write_frame(encode(news));
}

void Writer::add(const Event& event) {
  const std::int64_t start = std::clamp<std::int64_t>(event.start_ns / kTimeUnitNs, 0, kLatestTime);
  const std::int64_t end = std::clamp(event.end_ns / kTimeUnitNs, start, kLatestTime);
  IndexEntry& entry = state_.entry;
  if (block_.size() == 0) {
    block_.base = state_.end = end;
    entry.begin_ns = start * kTimeUnitNs;
  }
  entry.begin_ns = std::min(entry.begin_ns, start * kTimeUnitNs);
  entry.end_ns = std::max(entry.end_ns, end * kTimeUnitNs);

  auto& columns = block_.columns;
  columns[kKind].push_back(kind_of(event));
  columns[kTid].push_back(event.tid);
  columns[kFlags].push_back(event.flags);
  columns[kEnd].push_back(zigzag(static_cast<std::uint64_t>(end - state_.end)));
  columns[kDuration].push_back(static_cast<std::uint64_t>(end - start));
  columns[kNumber].push_back(zigzag(event.number - state_.number));
  columns[kArgs].push_back(event.args.empty() ? 0
                                              : 1 + index_in(block_.args, state_.args, event.args));
  columns[kStack].push_back(event.stack.empty() ? 0 : define_stack(event.stack));
  state_.end = end;
  state_.number = event.number;
}

std::uint32_t Writer::kind_of(const Event& event) {
  // A name mostly comes from the same address, which is quicker to hash than its text.
  const auto address = reinterpret_cast<std::uintptr_t>(event.name.data());
  auto& hint = state_.kind_hints[address / 8 % state_.kind_hints.size()];
  if (hint && hint->first == event.category && block_.kinds[hint->second].name == event.name) {
    return hint->second;
  }
  return hint.emplace(event.category, define_kind(event)).second;
}

std::uint32_t Writer::define_kind(const Event& event) {
  return find_or_make(state_.kinds[index_of(event.category)], event.name, [&] {
    block_.kinds.push_back({std::string(traits(event.category).name), std::string(event.name)});
    state_.table_bytes += event.name.size() + kEntryOverhead;
    return static_cast<std::uint32_t>(block_.kinds.size() - 1);
  });
}

std::uint32_t Writer::index_in(std::vector<std::string>& table, StringMap<std::uint32_t>& known,
                               std::string_view text) {
  return find_or_make(known, text, [&] {
    table.emplace_back(text);
    state_.table_bytes += text.size() + kEntryOverhead;
    return static_cast<std::uint32_t>(table.size() - 1);
  });
}

std::uint32_t Writer::define_stack(std::span<const Frame> stack) {
  std::uint32_t parent = 0;
  for (const Frame& frame : stack.last(std::min(stack.size(), kMaxStackDepth))) {
    const Block::Node node{parent, index_in(block_.strings, state_.strings, frame.function),
                           index_in(block_.strings, state_.strings, frame.file), frame.line};
    const auto [found, is_new] = state_.nodes.try_emplace(
        {node.parent, node.function, node.file, node.line}, block_.nodes.size() + 1);
    if (is_new) {
      block_.nodes.push_back(node);
      state_.table_bytes += kEntryOverhead;
    }
    parent = found->second;
  }
  return parent;
}

void Writer::write_block() {
  if (block_.size() == 0) return;
  IndexEntry& entry = footer_.index.emplace_back(state_.entry);
  entry.offset = offset_;
  entry.lane = kSectionNames[index_of(block_.section)];
  entry.count = block_.size();
  write_frame(encode(block_));
  clear_block();
}

void Writer::clear_block() {
  state_ = {};
  block_.kinds.clear();
  block_.args.clear();
  block_.strings.clear();
  block_.nodes.clear();
  for (auto& column : block_.columns) column.clear();
}

void Writer::end(const RecordingInfo& info) {
  write_block();
  for (const auto& [name, content] : info.attachments) {
    footer_.attachments[name] = offset_;
    write_frame(encode_attachment(name, content));
  }
  const std::uint64_t footer_offset = offset_;
  footer_.coverage = info.coverage;
  write_frame(encode(footer_));
  output_.write(trailer(footer_offset));
}

void Writer::write_frame(std::string_view content) {
  const std::string frame = compress_frame(content);
  output_.write(frame);
  offset_ += frame.size();
}

void save_dump(EventSource& source, const std::string& path, mode_t mode, EventSink* observer) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  AtomicFile file(path, mode);
  fchmod(file.descriptor(), mode);  // whatever the umask is
  frd::Writer writer(file);
  if (observer != nullptr) {
    Tee both(writer, *observer);
    source.read(both);
  } else {
    source.read(writer);
  }
  file.finish();
}

}  // namespace contprof::frd
