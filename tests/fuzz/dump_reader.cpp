#include "dump/frd/format.h"
#include "dump/frd/frames.h"
#include "tests/fuzz/support.h"

namespace contprof::fuzz {
namespace {

// Points the index at where the frames now are.
std::string mended_footer(std::string_view content, const std::vector<std::uint64_t>& offsets) {
  frd::Footer footer;
  try {
    if (!frd::decode(content, footer)) return std::string(content);
  } catch (const frd::FormatError&) {
    return std::string(content);
  }
  for (std::size_t i = 0; i < footer.index.size() && i + 1 < offsets.size(); ++i) {
    footer.index[i].offset = offsets[i + 1];
  }
  return frd::encode(footer);
}

std::string file_from(int mode, std::string_view input) {
  const std::vector<std::string_view> pieces = pieces_of(input);
  if (mode == kWholeFile || pieces.empty()) return std::string(input);
  std::string file;
  std::vector<std::uint64_t> offsets;
  for (const std::string_view& piece : pieces) {
    offsets.push_back(file.size());
    const bool mends = mode == kIndexMended && &piece == &pieces.back();
    file += frd::compress_frame(mends ? mended_footer(piece, offsets) : std::string(piece));
  }
  return mode == kNoTrailer ? file : file + frd::trailer(offsets.back());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  try {
    const std::string file =
        file_from(data[0] % kDumpModes, {reinterpret_cast<const char*>(data) + 1, size - 1});
    size % 2 == 0 ? static_cast<void>(show(file)) : show_cuts(file);
  } catch (const frd::FormatError& error) {
    require(*error.what() != 0, "a refusal gives no reason");
  }
  return 0;
}

}  // namespace contprof::fuzz
