#include "dump/views/pieces.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>

namespace contprof::views {
namespace {

constexpr auto kComesBefore = [](const Piece& a, const Piece& b) {
  if (a.start_ns != b.start_ns) return a.start_ns < b.start_ns;
  if (a.end_ns != b.end_ns) return a.end_ns > b.end_ns;
  // An op is recorded after those inside it.
  return a.kind != b.kind ? a.kind < b.kind : a.link > b.link;
};

std::string scratch_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

[[noreturn]] void fail_to_sort() {
  throw_errno("cannot sort this many events in " + scratch_folder() +
              " (set TMPDIR to a folder with room)");
}

// `move` is pread or pwrite.
template <typename Byte, typename Move>
void move_all(Move move, int file, Byte* bytes, std::size_t size, std::uint64_t offset) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t moved = move(file, bytes + done, size - done, static_cast<off_t>(offset + done));
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) fail_to_sort();
    done += static_cast<std::size_t>(moved);
  }
}

// The unread part of a sorted run.
struct SortedRun {
  std::uint64_t next = 0;
  std::uint64_t end = 0;
  std::vector<Piece> buffer;
  std::size_t at = 0;

  const Piece& head() const { return buffer[at]; }

  bool refill(int file, std::size_t most) {
    buffer.resize(std::min<std::uint64_t>(most, end - next));
    move_all(pread, file, reinterpret_cast<char*>(buffer.data()), buffer.size() * sizeof(Piece),
             next * sizeof(Piece));
    next += buffer.size();
    at = 0;
    return !buffer.empty();
  }
};

}  // namespace

void PieceSorter::add(const Piece& piece) {
  if (pieces_.size() == most_) spill();
  pieces_.push_back(piece);
}

void PieceSorter::spill() {
  if (!file_) {
    std::string path = scratch_folder() + "/fr-dump-XXXXXX";
    file_ = FileDescriptor(mkostemp(path.data(), O_CLOEXEC));
    if (!file_) fail_to_sort();
    unlink(path.c_str());
  }
  // They are nearly in order already, which suits a merge sort.
  std::stable_sort(pieces_.begin(), pieces_.end(), kComesBefore);
  const std::uint64_t written = run_ends_.empty() ? 0 : run_ends_.back();
  move_all(pwrite, file_.get(), reinterpret_cast<const char*>(pieces_.data()),
           pieces_.size() * sizeof(Piece), written * sizeof(Piece));
  run_ends_.push_back(written + pieces_.size());
  pieces_.clear();
}

void PieceSorter::drain(const std::function<void(const Piece&)>& visit) {
  if (run_ends_.empty()) {
    std::stable_sort(pieces_.begin(), pieces_.end(), kComesBefore);
    for (const Piece& piece : pieces_) visit(piece);
    return;
  }
  spill();
  pieces_ = std::vector<Piece>();
  merge_runs(visit);
}

void PieceSorter::merge_runs(const std::function<void(const Piece&)>& visit) {
  const std::size_t share = std::clamp<std::size_t>(most_ / run_ends_.size(), 1, 8192);
  std::vector<SortedRun> runs(run_ends_.size());
  std::vector<SortedRun*> heap;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    runs[i].next = i == 0 ? 0 : run_ends_[i - 1];
    runs[i].end = run_ends_[i];
    if (runs[i].refill(file_.get(), share)) heap.push_back(&runs[i]);
  }
  const auto is_later = [](const SortedRun* a, const SortedRun* b) {
    return kComesBefore(b->head(), a->head());
  };
  std::make_heap(heap.begin(), heap.end(), is_later);
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), is_later);
    SortedRun* run = heap.back();
    heap.pop_back();
    bool has_more = false;
    do {
      visit(run->head());
      has_more = ++run->at < run->buffer.size() || run->refill(file_.get(), share);
    } while (has_more && (heap.empty() || !is_later(run, heap.front())));
    if (!has_more) continue;
    heap.push_back(run);
    std::push_heap(heap.begin(), heap.end(), is_later);
  }
}

}  // namespace contprof::views
