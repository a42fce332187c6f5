// A Holder is a function of the user's, with the memory that it has allocated and that is still
// held.
#pragma once

#include "fr_dump/analysis/explain/common/code_path.h"
#include "recorder/memory/growth.h"

namespace contprof::explain {

struct Holder {
  CodePath path;                     // of its largest site
  std::string library;               // likewise
  std::vector<std::uint32_t> lines;  // the largest first
  double bytes = 0;
  double grown = 0;

  // "allocated in validate (train.py:88 and 90)".
  std::string place() const;
  // "tensors", or nothing.
  std::string what() const;
};

// The largest first.
std::vector<Holder> holders_among(std::span<const memory::HeapSite> sites);
// Only lines that have had a part in the growth, the largest part first. Both sizes are extended to
// the time in which the heap was not sampled. There are none if it was sampled at another time.
std::vector<Holder> growing_holders(const memory::HeapProfile& heap, const memory::Growth& growth);

CodePath path_of(std::span<const OwnedFrame> stack);
// format_bytes() for any number.
std::string size_text(double bytes);

}  // namespace contprof::explain
