#include "fr_dump/cli/spool.h"

#include <algorithm>

namespace contprof::cli {

void Spool::write(std::string_view bytes) {
  file_.append(bytes);
  size_ += bytes.size();
}

void Spool::copy_to(Output& output) const {
  constexpr std::uint64_t kPieceBytes = 1 << 20;
  std::string piece;
  for (std::uint64_t done = 0; done < size(); done += piece.size()) {
    piece.resize(std::min(kPieceBytes, size() - done));
    file_.read(done, piece);
    output.write(piece);
  }
}

}  // namespace contprof::cli
