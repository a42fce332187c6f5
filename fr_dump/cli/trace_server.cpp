#include "fr_dump/cli/trace_server.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

namespace contprof::cli {
namespace {

constexpr std::size_t kMostConnections = 64;
constexpr std::size_t kLongestHttpRequest = 32768;

// One request and its answer. Browsers open connections that stay silent, so none may block.
class Connection {
 public:
  explicit Connection(FileDescriptor socket) : socket_(std::move(socket)) {}

  pollfd waits_for() const {
    return {socket_.get(), static_cast<short>(is_sending() ? POLLOUT : POLLIN), 0};
  }
  bool is_open() const { return static_cast<bool>(socket_); }
  bool is_sending() const { return !unsent_head_.empty() || sent_ < body_bytes_; }

  void advance(const Spool& trace, const std::string& path) {
    const ssize_t count = is_sending() ? send_some(trace) : receive_some(trace, path);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) socket_.close();
  }

 private:
  // It reads on after the answer: closing with a request's body unread would reset the connection.
  ssize_t receive_some(const Spool& trace, const std::string& path) {
    std::array<char, 4096> piece{};
    const ssize_t count = recv(socket_.get(), piece.data(), piece.size(), 0);
    if (count <= 0 || is_answered_) return count;
    request_.append(piece.data(), static_cast<std::size_t>(count));
    if (request_.find("\r\n\r\n") != std::string::npos) {
      answer(trace, path);
    } else if (request_.size() > kLongestHttpRequest) {
      reply("431 Request Header Fields Too Large", 0, "");
    }
    return count;
  }

  ssize_t send_some(const Spool& trace) {
    ssize_t count = 0;
    if (!unsent_head_.empty()) {
      count = send(socket_.get(), unsent_head_.data(), unsent_head_.size(), MSG_NOSIGNAL);
      unsent_head_.erase(0, static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    } else {
      count = sendfile(socket_.get(), trace.descriptor(), &sent_,
                       static_cast<std::size_t>(body_bytes_ - sent_));
    }
    if (!is_sending()) shutdown(socket_.get(), SHUT_WR);
    return count;
  }

  void answer(const Spool& trace, const std::string& path) {
    const std::string_view line = std::string_view(request_).substr(0, request_.find('\r'));
    const std::string_view method = line.substr(0, line.find(' '));
    const std::string_view target = line.substr(std::min(method.size() + 1, line.size()));
    if (target.substr(0, target.find_first_of(" ?")) != path) return reply("404 Not Found", 0, "");
    if (method == "OPTIONS") {
      // Chrome asks first whether a public site may reach a private address.
      return reply("200 OK", 0,
                   "Access-Control-Allow-Methods: GET, HEAD\r\n"
                   "Access-Control-Allow-Private-Network: true\r\n");
    }
    if (method != "GET" && method != "HEAD") {
      return reply("405 Method Not Allowed", 0, "Allow: GET, HEAD, OPTIONS\r\n");
    }
    reply("200 OK", trace.size(), "Content-Type: application/octet-stream\r\n");
    if (method == "GET") body_bytes_ = static_cast<off_t>(trace.size());
  }

  void reply(std::string_view status, std::uint64_t length, std::string_view headers) {
    unsent_head_ = fmt::format(
        "HTTP/1.1 {}\r\nContent-Length: {}\r\nAccess-Control-Allow-Origin: {}\r\n"
        "Cache-Control: no-store\r\nConnection: close\r\n{}\r\n",
        status, length, kViewerOrigin, headers);
    is_answered_ = true;
  }

  FileDescriptor socket_;
  std::string request_;
  bool is_answered_ = false;
  std::string unsent_head_;
  off_t body_bytes_ = 0;
  off_t sent_ = 0;
};

}  // namespace

TraceServer::TraceServer(std::uint16_t port)
    : listener_(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* as_any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int yes = 1;  // or the last run's connections would keep the port for a minute
  const std::string failure = fmt::format("cannot listen on 127.0.0.1:{}", port);
  if (!listener_ || setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(listener_.get(), as_any, size) != 0 || listen(listener_.get(), SOMAXCONN) != 0 ||
      getsockname(listener_.get(), as_any, &size) != 0) {
    throw_errno(failure);
  }
  port_ = ntohs(address.sin_port);
}

void TraceServer::serve(const Spool& trace, const std::string& path, const sigset_t& wakeful,
                        const volatile std::sig_atomic_t& has_to_end) const {
  std::vector<Connection> connections;
  while (has_to_end == 0) {
    std::vector<pollfd> waits;
    for (const Connection& connection : connections) waits.push_back(connection.waits_for());
    waits.push_back({listener_.get(), POLLIN, 0});
    if (ppoll(waits.data(), waits.size(), nullptr, &wakeful) < 0) {
      if (errno != EINTR) throw_errno("cannot serve the trace");
      continue;
    }
    for (std::size_t i = 0; i < connections.size(); ++i) {
      if (waits[i].revents != 0) connections[i].advance(trace, path);
    }
    std::erase_if(connections, [](const Connection& one) { return !one.is_open(); });
    if (waits.back().revents == 0) continue;
    FileDescriptor accepted(
        accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted) connections.emplace_back(std::move(accepted));
    if (connections.size() <= kMostConnections) continue;
    // The oldest that is silent gives way. The newest always is.
    connections.erase(std::find_if(connections.begin(), connections.end(),
                                   [](const Connection& one) { return !one.is_sending(); }));
  }
}

}  // namespace contprof::cli
