#include "triggers/job/remote.h"

#include <unistd.h>

#include <stdexcept>

namespace contprof {
namespace {

constexpr Ticks kTimeToTakeCommand = 5 * kTicksPerSecond;
// Sources can take a while to stop and start.
constexpr Ticks kTimeToObey = 30 * kTicksPerSecond;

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
    if (now() - sent_at > kTimeToObey) return {&ring, false, "it has begun, but is not done yet"};
  }
}

}  // namespace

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

}  // namespace contprof
