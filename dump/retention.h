// dump_max.
#pragma once

#include <cstdint>
#include <string>

namespace contprof {

// Deletes whole incidents until the folder's dumps fit in `max_bytes`: first recovered rings and
// repeats of an earlier incident, then the others, each oldest first. The incident of the dump
// `keep` stays. Only dumps that have the name that we gave them count.
// Returns how many files it deleted.
std::size_t trim_dumps(const std::string& folder, std::uint64_t max_bytes, const std::string& keep);

}  // namespace contprof
