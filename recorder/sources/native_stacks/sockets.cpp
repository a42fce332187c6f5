#include "recorder/sources/native_stacks/sockets.h"

#include <arpa/inet.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>

#include <algorithm>
#include <system_error>

#include "base/process.h"

namespace contprof::native_stacks {
namespace {

// The kernel prints an address as the 32-bit words in its memory, and then a port.
std::string socket_address_text(std::string_view digits) {
  const std::size_t colon = std::min(digits.find(':'), digits.size() - 1);
  std::array<std::uint32_t, 4> words{};
  for (std::size_t i = 0; i < std::min(colon / 8, words.size()); ++i)
    words[i] = static_cast<std::uint32_t>(parse_hex(digits.substr(8 * i, 8)));
  const Word port = parse_hex(digits.substr(colon + 1));
  if (port == 0) return {};
  const bool is_mapped = colon > 8 && (words[0] | words[1]) == 0 && words[2] == htonl(0xffff);
  const bool is_v4 = colon == 8 || is_mapped;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_v4 ? AF_INET : AF_INET6, &words[is_mapped ? 3 : 0], text.data(), text.size());
  const std::string host = text.data();
  return (is_v4 ? host : "[" + host + "]") + ":" + std::to_string(port);
}

// /proc does not say which Unix sockets are connected. This asks as `ss` does.
Word unix_peer_of(Word inode) {
  struct {
    nlmsghdr header;
    unix_diag_req body;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
            {AF_UNIX, 0, 0, ~0U, static_cast<std::uint32_t>(inode), UDIAG_SHOW_PEER, {~0U, ~0U}}};
  struct {
    nlmsghdr header;
    unix_diag_msg body;
    rtattr attribute;
    std::uint32_t peer;
  } reply{};
  const FileDescriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool has_answer = send(kernel.get(), &request, sizeof request, MSG_DONTWAIT) > 0 &&
                          recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply;
  return has_answer && reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                 reply.attribute.rta_type == UNIX_DIAG_PEER
             ? reply.peer
             : 0;
}

}  // namespace

void Sockets::read_table(const char* name) {
  constexpr std::size_t kMostBytes = 512 << 10;  // a busy server's is far longer
  std::string table;
  try {
    table = read_proc_file(process_.folder() + name, kMostBytes);
  } catch (const std::system_error&) {
    return;
  }
  for (std::size_t at = 0; (at = table.find(": ", at)) != std::string::npos; at += 2) {
    std::string_view rest = std::string_view(table).substr(at + 2);
    std::array<std::string_view, 9> words;
    for (std::string_view& word : words) word = take_word(rest);
    if (words.back().empty()) return;
    connections_.push_back({socket_address_text(words[0]), socket_address_text(words[1]),
                            number_in<Word>(words.back())});
  }
}

SocketPeer Sockets::peer_of(Word inode) {
  if (const Word peer = unix_peer_of(inode)) return {{}, peer};
  if (!std::exchange(has_read_, true)) {
    read_table("/net/tcp");
    read_table("/net/tcp6");
  }
  const auto own = std::ranges::find(connections_, inode, &Connection::inode);
  if (own == connections_.end()) return {};
  const auto other = std::ranges::find_if(connections_, [&own](const Connection& one) {
    return one.local == own->remote && one.remote == own->local;
  });
  return {own->remote, other != connections_.end() ? other->inode : 0};
}

}  // namespace contprof::native_stacks
