// Sockets tells who is at the other end of a process's socket, without touching the socket.
#pragma once

#include <optional>
#include <string>

#include "recorder/sources/native_stacks/process.h"

namespace contprof::native_stacks {

struct SocketPeer {
  std::string address;  // "10.0.0.7:5432". It is empty if the socket listens, or is not TCP.
  Word inode = 0;       // of the other end, if that is on this machine
};

class Sockets {
 public:
  explicit Sockets(const TargetProcess& process) : process_(process) {}

  SocketPeer peer_of(Word inode);

 private:
  struct Connection {
    std::string local;
    std::string remote;
    Word inode;
  };

  void read_table(const char* name);

  const TargetProcess& process_;
  bool has_read_ = false;
  std::vector<Connection> connections_;
};

}  // namespace contprof::native_stacks
