#include "dump/frd/attachments.h"

#include <fcntl.h>

#include "dump/frd/reader.h"

namespace contprof::frd {

std::string read_attachment(const std::string& path, const std::string& name) {
  read_header(path);  // for its errors
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const FrameReader frames(file.get());
  Footer footer;
  try {
    std::optional<std::uint64_t> offset = frames.footer_offset();
    if (!offset || !decode(frames.read(*offset), footer)) throw FormatError("it has no footer");
    const auto found = footer.attachments.find(name);
    if (found != footer.attachments.end()) return decode_attachment(frames.read(found->second));
  } catch (const FormatError& error) {
    throw std::runtime_error(path + " is cut short or damaged: " + error.what());
  }
  std::string names;
  for (const auto& [other, offset] : footer.attachments)
    names += (names.empty() ? "" : ", ") + other;
  throw std::runtime_error(path + " has no attachment '" + name + "'; it has " +
                           (names.empty() ? "none" : names));
}

}  // namespace contprof::frd
