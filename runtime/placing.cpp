#include "runtime/placing.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace contprof {
namespace {

struct Launcher {
  const char* rank;
  const char* world_size;
};

// The innermost first: srun may start mpirun or torchrun.
constexpr std::array kLaunchers{
    Launcher{"RANK", "WORLD_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Launcher{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    Launcher{"PMI_RANK", "PMI_SIZE"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    Launcher{"SLURM_PROCID", "SLURM_NTASKS"},
};

std::optional<std::uint32_t> number_from(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  std::uint32_t number = 0;
  const char* end = text + std::strlen(text);
  const auto parsed = std::from_chars(text, end, number);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<Placing> placing_from_environment() {
  for (const Launcher& launcher : kLaunchers) {
    const auto rank = number_from(launcher.rank);
    const auto world_size = number_from(launcher.world_size);
    if (!rank || !world_size || *rank >= *world_size) continue;
    if (*world_size == 1) break;
    return Placing{*rank, *world_size};
  }
  return std::nullopt;
}

}  // namespace contprof
