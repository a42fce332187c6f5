#include "triggers/job/store_client.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>

namespace contprof {
namespace {

// The same from torch 2.2 on. Numbers are in the machine's byte order, and sizes take 8 bytes.
enum StoreQuery : char { kValidate = 0, kSet = 1, kCompareSet = 2 };
constexpr std::uint32_t kStoreMagic = 0x3C85F7CE;

// For one of a host's addresses, which may lead nowhere.
constexpr Ticks kTimeToConnect = 10 * kTicksPerSecond;
constexpr int kKeepAliveS = 60;
constexpr std::uint64_t kLargestValue = 4096;

void append_number(std::string& bytes, auto number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_query(std::string& bytes, StoreQuery query,
                  std::initializer_list<std::string_view> parts) {
  bytes.push_back(query);
  for (const std::string_view part : parts) {
    append_number(bytes, std::uint64_t{part.size()});
    bytes += part;
  }
}

}  // namespace

void StoreClient::set(std::string_view key, std::string_view value) {
  append_query(outgoing_, kSet, {key, value});
}

std::optional<std::vector<std::string>> StoreClient::exchange(const std::vector<Swap>& swaps) {
  std::string bytes = std::exchange(outgoing_, {});
  for (const Swap& swap : swaps)
    append_query(bytes, kCompareSet, {swap.key, swap.expected, swap.desired});

  socket_ = connection_.get();
  bool is_sound = socket_ >= 0;
  for (std::size_t tries = 0; !is_sound && tries < address_.hosts.size() && meanwhile_(); ++tries) {
    is_sound = connect_to(address_.hosts[next_host_++ % address_.hosts.size()]);
  }
  is_sound = is_sound && send_all(bytes);
  std::vector<std::string> values(swaps.size());
  for (std::string& value : values) {
    std::uint64_t size = 0;
    is_sound = is_sound && receive(&size, sizeof size) && size <= kLargestValue;
    if (is_sound) value.resize(size);
    is_sound = is_sound && receive(value.data(), size);
  }
  if (is_sound) return values;
  connection_.reset();
  return std::nullopt;
}

bool StoreClient::connect_to(const std::string& host) {
  addrinfo wanted{};
  wanted.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(address_.port).c_str(), &wanted, &found) != 0)
    return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> place(found, freeaddrinfo);
  connection_.reset(
      above_standard(socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
  socket_ = connection_.get();
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(socket_, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  setsockopt(socket_, IPPROTO_TCP, TCP_KEEPIDLE, &kKeepAliveS, sizeof kKeepAliveS);
  if (connect(socket_, place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS)
    return false;
  std::string greeting(1, kValidate);
  append_number(greeting, kStoreMagic);
  return wait_for(POLLOUT, now() + kTimeToConnect) && send_all(greeting);
}

bool StoreClient::wait_for(short events, Ticks deadline) const {
  constexpr int kSliceMs = 20;
  pollfd wanted{socket_, events, 0};
  while (poll(&wanted, 1, kSliceMs) <= 0) {
    if (now() > deadline || !meanwhile_()) return false;
  }
  return true;
}

bool StoreClient::send_all(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent =
        wait_for(POLLOUT) ? send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) : 0;
    if (sent <= 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(sent));
  }
  return true;
}

bool StoreClient::receive(void* to, std::size_t size) const {
  for (std::size_t done = 0; done < size;) {
    const ssize_t got =
        wait_for(POLLIN) ? recv(socket_, static_cast<char*>(to) + done, size - done, 0) : 0;
    if (got <= 0) return false;
    done += static_cast<std::size_t>(got);
  }
  return true;
}

}  // namespace contprof
