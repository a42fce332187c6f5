// Serves one trace over HTTP on loopback, for the Perfetto UI to fetch.
#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <string_view>

#include "fr_dump/cli/spool.h"

namespace contprof::cli {

inline constexpr std::string_view kViewerOrigin = "https://ui.perfetto.dev";
// The only one that the UI's content security policy lets it fetch from.
inline constexpr std::uint16_t kViewerPort = 9001;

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

}  // namespace contprof::cli
