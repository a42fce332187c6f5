#include "dump/digest/user_code.h"

namespace contprof {

int distance_from_user(std::string_view file) {
  const auto has = [&file](std::string_view part) { return file.find(part) != file.npos; };
  if (has("-packages/torch/") || has("/torch/distributed/") || has("-packages/contprof/")) return 2;
  if (has("/site-packages/") || has("/dist-packages/")) return 1;
  const bool is_launcher = has("/bin/") && !file.ends_with(".py");
  if (has("/lib/python3") || has("/lib64/python3") || has("<frozen ") || is_launcher) return 2;
  return file.starts_with('<') ? 1 : 0;  // as multiprocessing's "<string>"
}

}  // namespace contprof
