#pragma once

#include <string>
#include <string_view>

#include "fr_dump/model/spill/text_cache.h"

namespace contprof {

// Demangles kernels' names, which the recorder leaves as CUPTI gives them.
class KernelNames {
 public:
  // The name itself if it is not mangled. Valid until the next call.
  std::string_view readable(std::string_view name);

 private:
  TextCache<std::string> known_;
};

}  // namespace contprof
