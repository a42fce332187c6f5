// A GpuSnapshot is what torch.cuda.memory._snapshot() says of one GPU: the one that ran out, or
// else the one with the most reserved.
#pragma once

#include "fr_dump/input/common/data_tree.h"
#include "recorder/memory/readings.h"

namespace contprof {

struct GpuSnapshot {
  // A Request is an allocation that failed.
  struct Request {
    std::int64_t bytes = 0;
    std::int64_t device_free = 0;
    std::int64_t device_total = 0;  // or what the process may have of it; 0 if unknown
    std::vector<OwnedFrame> stack;
  };

  std::int64_t device = 0;
  std::int64_t reserved = 0;
  std::int64_t allocated = 0;
  std::int64_t largest_free = 0;
  std::int64_t free_in_pools = 0;  // those of CUDA graphs, which nothing else may use
  bool is_expandable = false;
  std::vector<memory::HeapSite> sites;
  std::optional<Request> request;
  std::string left_out;  // by the recorder, for want of room
};

// `text` is the file's first bytes, after gunzip.
bool is_head_of_gpu_snapshot(std::string_view text);
// It takes a pickle or JSON, of torch 1.13 or later. Throws BadData, which names the file.
GpuSnapshot read_gpu_snapshot(const std::string& name, ReadBytes read,
                              const DataLimits& limits = {});

// These two take any value. Thousands of such sizes can be summed.
std::int64_t size_in(const DataValue& value);
OwnedFrame frame_in(const DataValue& function, const DataValue& file, const DataValue& line);

}  // namespace contprof
