#include "triggers/job/local_socket.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>

#include "base/background.h"

namespace contprof {

LocalAddress LocalAddress::of(std::string_view purpose, std::string_view key) {
  const std::string text = fmt::format("contprof-{}-{}-{:016x}-0", purpose, getuid(),
                                       std::hash<std::string_view>{}(key));
  LocalAddress address;
  address.name.sun_family = AF_UNIX;
  // The zero byte before it makes it abstract.
  const std::size_t size = text.copy(&address.name.sun_path[1], sizeof address.name.sun_path - 1);
  address.size = offsetof(sockaddr_un, sun_path) + 1 + size;
  return address;
}

LocalAddress LocalAddress::numbered(int number) const {
  LocalAddress other = *this;
  other.name.sun_path[size - offsetof(sockaddr_un, sun_path) - 1] = static_cast<char>('0' + number);
  return other;
}

FileDescriptor new_local_socket() {
  return above_standard(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool send_datagram(int socket, const LocalAddress& to, std::string_view bytes) {
  return sendto(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL,
                reinterpret_cast<const sockaddr*>(&to.name), to.size) >= 0 ||
         errno == EAGAIN;
}

bool LocalSocket::take(const LocalAddress& address) {
  FileDescriptor fresh = new_local_socket();
  const int on = 1;
  if (setsockopt(fresh.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      bind(fresh.get(), reinterpret_cast<const sockaddr*>(&address.name), address.size) != 0) {
    return false;
  }
  socket_.reset(std::move(fresh));
  return true;
}

bool LocalSocket::take_any() { return take({{AF_UNIX, {}}, sizeof(sa_family_t)}); }

void LocalSocket::wait(Ticks patience) const {
  pollfd wanted{socket_.get(), POLLIN, 0};
  const timespec limit = to_timespec(patience);
  ppoll(&wanted, 1, &limit, nullptr);
}

std::optional<LocalSocket::Datagram> LocalSocket::receive() const {
  constexpr int kMostDropped = 64;
  for (int tries = 0; tries < kMostDropped; ++tries) {
    std::array<char, 1024> bytes{};
    // With room for the sender alone, the kernel drops any descriptors that were attached.
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
    LocalAddress from;
    iovec place{bytes.data(), bytes.size()};
    msghdr message{};
    message.msg_name = &from.name;
    message.msg_namelen = sizeof from.name;
    message.msg_iov = &place;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    const ssize_t size = recvmsg(socket_.get(), &message, 0);
    if (size < 0) break;
    const cmsghdr* header = CMSG_FIRSTHDR(&message);
    if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS) continue;
    ucred sender{};
    std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
    from.size = message.msg_namelen;
    if (sender.uid == getuid())
      return Datagram{from, {bytes.data(), static_cast<std::size_t>(size)}};
  }
  return std::nullopt;
}

}  // namespace contprof
