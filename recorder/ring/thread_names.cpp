#include "recorder/ring/thread_names.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "base/text.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {
namespace {

constexpr std::uint32_t kCandidates = 8;

Published<ThreadName>& candidate(const RingView& view, std::uint32_t tid, std::uint32_t nth) {
  return view.thread_names()[(tid + nth) % view.thread_names().size()];
}

Published<ThreadName>* find(const RingView& view, std::uint32_t tid) {
  for (std::uint32_t nth = 0; nth < kCandidates; ++nth) {
    const auto known = candidate(view, tid, nth).try_load();
    if (known && known->tid == tid) return &candidate(view, tid, nth);
  }
  return nullptr;
}

bool is_alive(std::uint32_t tid) { return syscall(SYS_tgkill, getpid(), tid, 0) == 0; }

}  // namespace

void set_thread_name(const RingView& view, std::uint32_t tid, std::string_view name) {
  ThreadName entry{tid, {}};
  cut_utf8(name, entry.text.size() - 1).copy(entry.text.data(), entry.text.size());
  if (auto* cell = find(view, tid)) {
    cell->try_store(entry);
    return;
  }
  for (const bool displace : {false, true}) {
    for (std::uint32_t nth = 0; nth < kCandidates; ++nth) {
      auto& cell = candidate(view, tid, nth);
      const auto known = cell.try_load();
      if ((!known || (displace && !is_alive(known->tid))) && cell.try_store(entry)) return;
    }
  }
}

void name_this_thread_by_default(const RingView& view) {
  const std::uint32_t tid = this_thread_id();
  std::array<char, 16> name{};
  if (find(view, tid) == nullptr && prctl(PR_GET_NAME, name.data()) == 0) {
    set_thread_name(view, tid, name.data());
  }
}

std::map<std::uint32_t, std::string> read_thread_names(const RingView& view) {
  std::map<std::uint32_t, std::string> names;
  for (const auto& cell : view.thread_names()) {
    if (const auto entry = cell.try_load()) names[entry->tid] = unpadded(entry->text);
  }
  return names;
}

}  // namespace contprof
