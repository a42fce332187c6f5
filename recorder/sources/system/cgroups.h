// This finds a process's cgroup in the file system, in cgroups v1 and v2.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace contprof {

// Its cgroup's folder for a controller such as "cpu", then those above. There are none if it is not
// mounted. `membership` is the text of the file `cgroup` in the process's folder of /proc.
std::vector<std::string> cgroup_folders(std::string_view controller, std::string_view membership,
                                        const std::string& process_folder);

}  // namespace contprof
