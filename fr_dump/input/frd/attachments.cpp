#include "fr_dump/input/frd/attachments.h"

#include "fr_dump/input/frd/reader.h"

namespace contprof::frd {

std::string read_attachment(const std::string& path, const std::string& name) {
  const std::unique_ptr<Reader> reader = open_dump(path);
  std::map<std::string, std::string> attachments = reader->attachments();
  if (const auto found = attachments.find(name); found != attachments.end()) {
    return std::move(found->second);
  }
  if (!reader->warnings().empty() || reader->has_attachment(name)) {
    throw std::runtime_error(path + " is cut short or damaged, so '" + name + "' cannot be read");
  }
  std::string names;
  for (const auto& [other, content] : attachments) names += (names.empty() ? "" : ", ") + other;
  throw std::runtime_error(path + " has no attachment '" + name + "'; it has " +
                           (names.empty() ? "none" : names));
}

}  // namespace contprof::frd
