// These serve `contprof ctl` and `contprof doctor`.
#include <pybind11/stl.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "base/text.h"
#include "python/native/parts.h"
#include "recorder/ring/ring_file.h"
#include "recorder/ring/ring_search.h"
#include "runtime/changes.h"
#include "runtime/runtime.h"

namespace contprof {
namespace {

struct Answer {
  const RingFile* from;
  bool succeeded;
  std::string text;
};

constexpr Ticks kTimeToTakeCommand = 5 * kTicksPerSecond;
// Sources can take a while to stop and start.
constexpr Ticks kTimeToCarryOut = 30 * kTicksPerSecond;

Answer await_answer(const RingFile& ring, std::uint64_t id, Ticks sent_at) {
  ControlBlock& control_block = ring.control_block();
  for (;; usleep(2000)) {
    const bool is_alive = ring.is_alive();
    if (const std::optional<Reply> reply = control_block.reply.try_load();
        reply && reply->id == id) {
      return {&ring, reply->refused == 0, reply->text.str()};
    }
    if (!is_alive) return {&ring, false, "it has stopped recording"};
    if (now() - sent_at > kTimeToTakeCommand && control_block.command.take(id)) {
      return {&ring, false,
              "it does not answer, and nothing was changed; if it is stopped, send it SIGCONT"};
    }
    if (now() - sent_at > kTimeToCarryOut)
      return {&ring, false, "it has begun, but is not done yet"};
  }
}

// Asks all at once, and waits a few seconds. Throws std::invalid_argument if it is too long.
std::vector<Answer> send_command(const RingFiles& rings, const std::vector<std::string>& words) {
  const std::string text = join_words(words);
  Command command{random_id(), {}};
  if (text.size() > command.words.bytes.size()) {
    throw std::invalid_argument("the settings take more than 2 KiB; give them a few at a time");
  }
  command.words = command.words.of(text);

  std::vector<Answer> answers;
  std::vector<const RingFile*> asked;
  for (const auto& ring : rings) {
    if (ring->take_turn(RingFile::Turn::kCommand, kTimeToTakeCommand) &&
        ring->control_block().command.post(command)) {
      ring->control_block().ring_doorbell();
      asked.push_back(ring.get());
    } else {
      answers.push_back({ring.get(), false, "another contprof ctl is at it; try again"});
    }
  }
  const Ticks sent_at = now();
  for (const RingFile* ring : asked) answers.push_back(await_answer(*ring, command.id, sent_at));
  return answers;
}

// For each process: who it is, whether it carried the command out, and what it said.
std::vector<std::tuple<std::string, bool, std::string>> control(
    pid_t pid, bool whole_job, const std::vector<std::string>& words) {
  check_change(words);
  FoundRings found = find_rings(usual_ring_folders(), pid);
  std::erase_if(found.rings, [](const auto& ring) { return !ring->is_alive(); });
  const RingFiles rings = select_rings(std::move(found.rings), pid, whole_job);
  if (rings.empty()) throw std::runtime_error(explain_no_ring(pid, found.unreadable));
  std::vector<std::tuple<std::string, bool, std::string>> answers;
  for (const Answer& answer : send_command(rings, words)) {
    answers.emplace_back(printable(describe_process(answer.from->header())), answer.succeeded,
                         valid_utf8(answer.text));
  }
  return answers;
}

}  // namespace

void define_tools(pybind11::module_& module) {
  module.def("control", control);
  module.def("printable", [](const std::string& text) { return printable(text); });
  module.def("format_bytes", format_bytes);
  module.def("room_for_rings", [] { return room_for_rings(std::string(kSharedMemory)); });
  module.def("is_in_small_memory", [](const std::string& folder) {
    return is_in_small_memory(folder, std::string(kSharedMemory));
  });
  module.def("buffer", [] {
    const Options options = Runtime::instance().options();
    return std::pair(options.buffer, options.buffer_is_default);
  });
  module.def("folders", [] {
    Options options = Runtime::instance().options();
    make_paths_absolute(options);
    return std::map<std::string, pybind11::bytes>{{"ring_dir", options.ring_dir},
                                                  {"dump_dir", options.dump_dir},
                                                  {"stream_dir", options.stream_dir}};
  });
}

}  // namespace contprof
