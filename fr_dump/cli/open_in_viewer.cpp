// fr-dump --open.
#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <poll.h>
#include <spawn.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/text.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/terminal.h"

namespace contprof::cli {
namespace {

inline constexpr std::string_view kViewerOrigin = "https://ui.perfetto.dev";
// The only one that the UI's content security policy lets it fetch from.
inline constexpr std::uint16_t kViewerPort = 9001;

// A TraceServer serves one trace over HTTP on loopback, for the Perfetto UI to fetch.
class TraceServer {
 public:
  // 0 takes any free port. Throws std::system_error.
  explicit TraceServer(std::uint16_t port);

  std::uint16_t port() const { return port_; }
  // Gives `trace` for `path`, and nothing else, until `has_to_end`. While it waits, the thread's
  // signal mask is `wakeful`.
  void serve(const Spool& trace, const std::string& path, const sigset_t& wakeful,
             const volatile std::sig_atomic_t& has_to_end) const;

 private:
  FileDescriptor listener_;
  std::uint16_t port_ = 0;
};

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

volatile std::sig_atomic_t serving_has_to_end = 0;

void end_serving(int /*signal*/) { serving_has_to_end = 1; }

// The signals that end it arrive only while the server waits. Returns the mask for that.
sigset_t catch_ending_signals() {
  sigset_t ending;
  sigemptyset(&ending);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    sigaddset(&ending, signal);
    if (std::signal(signal, end_serving) == SIG_IGN && signal == SIGHUP) {
      static_cast<void>(std::signal(signal, SIG_IGN));  // under nohup
    }
  }
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &ending, &before);
  return before;
}

TraceServer start_server(std::optional<std::uint16_t> port) {
  try {
    return TraceServer(port.value_or(kViewerPort));
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::address_in_use) throw;
    if (port) throw std::runtime_error(std::string(error.what()) + "; give another --port, or 0");
  }
  TraceServer server(0);
  warn(fmt::format(
      "port {0} is in use, perhaps by another fr-dump --open, so this is on {1}. The UI "
      "reads only from {0}: the ssh line sees to that, but for a browser on this machine end the "
      "other program, or download the trace and open the file",
      kViewerPort, server.port()));
  return server;
}

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != 0;
}

std::string ssh_destination() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const char* user = std::getenv("USER");
  return printable(
      shell_quoted((user != nullptr && *user != 0 ? user + std::string("@") : "") + host.data()));
}

// Only for a person at this machine's desktop. The address is printed whether or not this works.
void start_browser(std::string address, const sigset_t& mask) {
  const bool has_desktop = is_set("DISPLAY") || is_set("WAYLAND_DISPLAY");
  if (isatty(STDOUT_FILENO) == 0 || !has_desktop || is_set("SSH_CONNECTION")) return;
  static_cast<void>(std::signal(SIGCHLD, SIG_IGN));
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int file : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, file, "/dev/null", O_RDWR, 0);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, &mask);
  // In a session of its own, Ctrl-C here does not close it.
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  std::string program = "xdg-open";
  const std::array<char*, 3> words{program.data(), address.data(), nullptr};
  pid_t child = 0;
  posix_spawnp(&child, program.c_str(), &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
}

}  // namespace

void open_in_viewer(const std::vector<std::string>& paths, const Arguments& arguments) {
  const auto output = open_output("", paths);
  Spool trace;
  {
    Recordings recordings(paths, arguments);
    export_to(trace, /*gzips=*/false, recordings, arguments);
    recordings.tell_warnings();
  }
  const TraceServer server = start_server(arguments.port);
  // A dump is private, and this machine's other users can reach loopback too.
  const std::string_view extensions = arguments.format->extensions;
  const std::string path =
      fmt::format("/{}/trace{}", random_suffix(), extensions.substr(0, extensions.find(' ')));
  const std::string address =
      fmt::format("{}/#!/?url=http://127.0.0.1:{}{}", kViewerOrigin, kViewerPort, path);
  const sigset_t wakeful = catch_ending_signals();
  output->write(fmt::format(
      "Serving {0} at http://127.0.0.1:{1}{2} until Ctrl-C.\n\n"
      "Open this in a browser:\n  {3}\n\n"
      "If the browser is on another machine, first run there:\n"
      "  ssh -L {4}:127.0.0.1:{1} {5}\n",
      format_bytes(trace.size()), server.port(), path, address, kViewerPort, ssh_destination()));
  if (server.port() == kViewerPort) start_browser(address, wakeful);
  server.serve(trace, path, wakeful, serving_has_to_end);
}

}  // namespace contprof::cli
