// fr-dump --open.
#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <system_error>

#include "base/text.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/export.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/cli/trace_server.h"

namespace contprof::cli {
namespace {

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
  tell(fmt::format(
      "warning: port {0} is in use, perhaps by another fr-dump --open, so this is on {1}. The UI "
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
