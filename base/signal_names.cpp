#include "base/signal_names.h"

#include <algorithm>
#include <csignal>
#include <utility>
#include <vector>

namespace contprof {
namespace {

std::vector<std::pair<int, std::string>> spare_signals() {
  std::vector<std::pair<int, std::string>> signals{
      {SIGUSR1, "USR1"},   {SIGUSR2, "USR2"},   {SIGHUP, "HUP"},   {SIGQUIT, "QUIT"},
      {SIGURG, "URG"},     {SIGWINCH, "WINCH"}, {SIGPROF, "PROF"}, {SIGPWR, "PWR"},
      {SIGRTMIN, "RTMIN"}, {SIGRTMAX, "RTMAX"}};
  for (int offset = 0; SIGRTMIN + offset <= SIGRTMAX; ++offset) {
    signals.emplace_back(SIGRTMIN + offset, "RTMIN+" + std::to_string(offset));
  }
  return signals;
}

}  // namespace

std::string signal_name(int signal) {
  std::vector<std::pair<int, std::string>> signals = spare_signals();
  signals.insert(signals.end(), {{SIGSEGV, "SEGV"},
                                 {SIGABRT, "ABRT"},
                                 {SIGBUS, "BUS"},
                                 {SIGILL, "ILL"},
                                 {SIGFPE, "FPE"},
                                 {SIGTERM, "TERM"}});
  for (const auto& [number, name] : signals) {
    if (number == signal) return "SIG" + name;
  }
  return "signal " + std::to_string(signal);
}

std::optional<int> spare_signal(std::string_view text) {
  if (text.starts_with("sig")) text.remove_prefix(3);
  const auto same_letter = [](char lower, char upper) { return lower == (upper | ' '); };
  for (const auto& [number, name] : spare_signals()) {
    if (text == std::to_string(number) ||
        std::equal(text.begin(), text.end(), name.begin(), name.end(), same_letter)) {
      return number;
    }
  }
  return std::nullopt;
}

}  // namespace contprof
