#include "recorder/sources/system/cgroups.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/file.h"
#include "base/text.h"

namespace contprof {
namespace {
namespace cgroup {

bool lists(std::string_view names, std::string_view controller) {
  return std::ranges::count(split(names, ','), controller) != 0;
}

// mountinfo writes a space as \040.
std::string unescaped(std::string_view field) {
  std::string text;
  for (std::size_t at = 0; at < field.size(); ++at) {
    unsigned code = static_cast<unsigned char>(field[at]);
    if (code == '\\' && at + 3 < field.size()) {
      std::from_chars(&field[at + 1], &field[at + 1] + 3, code, 8);
      at += 3;
    }
    text += static_cast<char>(code);
  }
  return text;
}

struct Place {
  bool is_v1 = false;
  std::string path;  // empty if there is none
};

// Where both versions are mounted, the controller is v1's if that lists it.
Place place_in(std::string_view membership, std::string_view controller) {
  Place place;
  for (const std::string_view line : split(membership, '\n')) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const std::string path(line.substr(fields[0].size() + fields[1].size() + 2));
    if (lists(fields[1], controller)) return {true, path};
    if (fields[1].empty()) place.path = path;
  }
  return place;
}

std::vector<std::string> folders_of(const Place& place, std::string_view controller,
                                    std::string_view mounts) {
  std::vector<std::string> best;
  if (place.path.empty() || place.path.starts_with("/..")) return best;
  const std::string path = place.path == "/" ? "" : place.path;
  for (const std::string_view line : split(mounts, '\n')) {
    // ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::vector<std::string_view> fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    if (place.is_v1 ? type != "cgroup" || !lists(fields.back(), controller) : type != "cgroup2")
      continue;
    // A container may have only its own part of the tree.
    const std::string root = fields[3] == "/" ? "" : unescaped(fields[3]);
    if (!(path + "/").starts_with(root + "/")) continue;
    std::vector<std::string> folders;
    for (std::string below = path.substr(root.size());; below.erase(below.rfind('/'))) {
      folders.push_back(unescaped(fields[4]) + below);
      if (below.empty()) break;
    }
    // A later mount may have covered this one.
    if (folders.size() > best.size() && access(folders[0].c_str(), F_OK) == 0) best = folders;
  }
  return best;
}

}  // namespace cgroup
}  // namespace

std::vector<std::string> cgroup_folders(std::string_view controller, std::string_view membership,
                                        const std::string& process_folder) {
  return cgroup::folders_of(cgroup::place_in(membership, controller), controller,
                            read_whole_file(process_folder + "/mountinfo"));
}

}  // namespace contprof
