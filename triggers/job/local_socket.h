// A LocalSocket carries datagrams between one user's processes on one host. An address is no file:
// it is gone with the socket that holds it, however that process ends.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/own_files.h"

namespace contprof {

struct LocalAddress {
  sockaddr_un name{};
  socklen_t size = 0;

  // The same for all of this user's processes that give these two.
  static LocalAddress of(std::string_view purpose, std::string_view key);
  // One of up to 64 that belong with this one. It is safe in a signal handler.
  LocalAddress numbered(int number) const;
};

// False if nobody holds the address. It never waits, and so a full queue loses it. Safe in a signal
// handler.
bool send_datagram(int socket, const LocalAddress& to, std::string_view bytes);
FileDescriptor new_local_socket();

// For one thread.
class LocalSocket {
 public:
  struct Datagram {
    LocalAddress from;
    std::string bytes;
  };

  // False if another socket holds the address. This one then stays as it was.
  bool take(const LocalAddress& address);
  // Takes any free address.
  bool take_any();

  bool send(const LocalAddress& to, std::string_view bytes) const {
    return send_datagram(socket_.get(), to, bytes);
  }
  // Returns once there is something to receive, or after `patience`.
  void wait(Ticks patience) const;
  // Those of other users are dropped.
  std::optional<Datagram> receive() const;

 private:
  KeptDescriptor socket_;
};

// These send values as the bytes that they are in memory. A job's processes have one byte order, as
// its store's own protocol requires.
template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename T>
std::optional<T> value_in(const std::string& bytes) {
  if (bytes.size() != sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

}  // namespace contprof
