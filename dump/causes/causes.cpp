#include "dump/causes/causes.h"

#include "dump/explain/explain.h"

namespace contprof {

Explanation explain_processes(std::span<Process> processes, const std::string& /*request*/) {
  Inquiry inquiry;
  for (const Process& process : processes) inquiry.add_dump(process.path());
  return inquiry.explain();
}

}  // namespace contprof
