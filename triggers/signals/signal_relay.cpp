#include "triggers/signals/signal_relay.h"

#include <unistd.h>

#include "triggers/job/clock_bounds.h"
#include "triggers/job/plain_bytes.h"

namespace contprof {
namespace {

// All of them are told, since any one may be stopped. Further processes hear from those.
constexpr int kMostListeners = 32;

}  // namespace

LocalAddress relay_address(std::string_view job) { return LocalAddress::of("signal", job); }

bool relay_signal(const LocalAddress& job, int signal) {
  const RelayedSignal message{signal, getpid(), wall_now_ns()};
  const FileDescriptor socket = new_local_socket();
  bool is_heard = false;
  for (int number = 0; number < kMostListeners; ++number) {
    is_heard |= send_datagram(socket.get(), job.numbered(number),
                              {reinterpret_cast<const char*>(&message), sizeof message});
  }
  return is_heard;
}

RelayListener::RelayListener(std::string_view job) {
  const LocalAddress address = relay_address(job);
  for (int number = 0; number < kMostListeners && !socket_.take(address.numbered(number));)
    ++number;
}

std::optional<RelayedSignal> RelayListener::take() const {
  constexpr int kMostAtOnce = 1024;
  std::optional<RelayedSignal> latest;
  for (int count = 0; count < kMostAtOnce; ++count) {
    const std::optional<LocalSocket::Datagram> datagram = socket_.receive();
    if (!datagram) break;
    latest = value_in<RelayedSignal>(datagram->bytes);
  }
  return latest;
}

}  // namespace contprof
