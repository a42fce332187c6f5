// A StoreClient speaks to torch.distributed's TCPStore over a connection of its own. torch's client
// has one lock, which the program may hold for minutes, and waits as long as the program does.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/own_files.h"

namespace contprof {

struct StoreAddress {
  std::vector<std::string> hosts;  // numeric, since looking a name up cannot be interrupted
  std::uint16_t port = 0;
};

// It waits for an answer for as long as the connection lasts, since each new one costs the store a
// reverse look-up on its only thread. `meanwhile` is called often in a wait, and ends it by giving
// false. After a failure the next call connects again.
class StoreClient {
 public:
  struct Swap {
    std::string key;
    // The key gets `desired` if it holds `expected`. A missing key counts as empty, so with both
    // left empty this only reads. A plain read of a missing key would upset the server.
    std::string expected{};
    std::string desired{};
  };

  StoreClient(StoreAddress address, std::function<bool()> meanwhile)
      : address_(std::move(address)), meanwhile_(std::move(meanwhile)) {}

  // Goes out with the next exchange, before its swaps.
  void set(std::string_view key, std::string_view value);
  // In one round trip. Gives what each key holds afterwards.
  std::optional<std::vector<std::string>> exchange(const std::vector<Swap>& swaps);

 private:
  bool connect_to(const std::string& host);
  bool wait_for(short events, Ticks deadline = kNever) const;
  bool send_all(std::string_view bytes) const;
  bool receive(void* to, std::size_t size) const;

  StoreAddress address_;
  std::function<bool()> meanwhile_;
  KeptDescriptor connection_;
  int socket_ = -1;  // its number, as checked at the start of an exchange
  std::size_t next_host_ = 0;
  std::string outgoing_;
};

}  // namespace contprof
