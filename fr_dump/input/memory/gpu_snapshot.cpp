#include "fr_dump/input/memory/gpu_snapshot.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "fr_dump/input/common/pickle.h"

namespace contprof {
namespace {
namespace snapshot_data {

constexpr std::int64_t kLargestSize = std::int64_t{1} << 50;

void add(std::int64_t& sum, std::int64_t bytes) { sum = std::min(sum + bytes, kLargestSize); }

// They come innermost first, and may have C++ frames among them.
std::vector<OwnedFrame> stack_in(const DataValue& frames) {
  constexpr std::size_t kDeepest = 64;
  std::vector<OwnedFrame> stack;
  for (const DataValue* frame : frames.list()) {
    const DataValue& file = (*frame)["filename"];
    if (file.text().ends_with(".py") || file.text().starts_with('<'))
      stack.push_back(frame_in((*frame)["name"], file, (*frame)["line"]));
    if (stack.size() == kDeepest) break;
  }
  std::ranges::reverse(stack);
  return stack;
}

// The recorder adds its own account of the error. Otherwise it is the last one in torch's trace.
void read_request(const DataValue& root, GpuSnapshot& snapshot) {
  const auto take = [&snapshot](std::int64_t device, const DataValue& error) {
    snapshot.device = device;
    snapshot.request = {size_in(error["size"]), size_in(error["device_free"]),
                        size_in(error["device_total"]), stack_in(error["frames"])};
  };
  if (const DataValue& own = root["out_of_memory"]; !own.is_none())
    return take(size_in(own["device"]), own);
  const auto traces = root["device_traces"].list();
  for (std::size_t device = 0; device < traces.size(); ++device) {
    for (const DataValue* entry : traces[device]->list()) {
      if ((*entry)["action"].text() == "oom") take(static_cast<std::int64_t>(device), *entry);
    }
  }
}

void read_segment(const DataValue& segment, GpuSnapshot& snapshot) {
  const DataValue& pool = segment["segment_pool_id"];
  const bool is_private = size_in(pool.at(0)) + size_in(pool.at(1)) != 0;
  add(snapshot.reserved, size_in(segment["total_size"]));
  snapshot.is_expandable |= segment["is_expandable"].is_true();
  for (const DataValue* item : segment["blocks"].list()) {
    const DataValue& block = *item;
    const std::int64_t bytes = size_in(block["size"]);
    if (block["state"].text() == "inactive") {
      if (is_private) add(snapshot.free_in_pools, bytes);
      if (!is_private) snapshot.largest_free = std::max(snapshot.largest_free, bytes);
      continue;
    }
    add(snapshot.allocated, bytes);
    // Before torch 2.1 the frames are in a history.
    const DataValue& old = block["history"].at(0);
    std::vector<OwnedFrame> stack = stack_in((old.is_none() ? block : old)["frames"]);
    if (!stack.empty()) snapshot.sites.push_back({std::move(stack), {}, bytes, {}});
  }
}

}  // namespace snapshot_data
}  // namespace

std::int64_t size_in(const DataValue& value) {
  return std::clamp<std::int64_t>(value.integer().value_or(0), 0, snapshot_data::kLargestSize);
}

OwnedFrame frame_in(const DataValue& function, const DataValue& file, const DataValue& line) {
  constexpr std::size_t kLongest = 1024;
  return {valid_utf8(cut_utf8(function.text(), kLongest)),
          valid_utf8(cut_utf8(file.text(), kLongest)), static_cast<std::uint32_t>(size_in(line))};
}

bool is_head_of_gpu_snapshot(std::string_view text) {
  const auto has = [text](std::string_view word) { return text.find(word) != text.npos; };
  const std::string_view start = text.substr(0, 64);
  const bool is_data = begins_like_a_pickle(text) || start.find_first_of("{[") != text.npos;
  return is_data && (start.find("segments") != text.npos || (has("segment_type") && has("blocks")));
}

GpuSnapshot read_gpu_snapshot(const std::string& name, ReadBytes read, const DataLimits& limits) {
  try {
    const DataTree tree = read_data(std::move(read), limits);
    const DataValue& root = tree.root();
    // torch.cuda.memory_snapshot() gives the segments alone.
    const auto segments = (root.list().empty() ? root["segments"] : root).list();
    GpuSnapshot snapshot;
    snapshot.left_out = short_text(root["left_out"].text());
    snapshot_data::read_request(root, snapshot);
    if (!snapshot.request) {
      std::map<std::int64_t, std::int64_t> reserved;
      for (const DataValue* segment : segments)
        snapshot_data::add(reserved[size_in((*segment)["device"])],
                           size_in((*segment)["total_size"]));
      if (reserved.empty())
        throw BadData("it has no segments; take it while the program has tensors on a GPU");
      const auto bytes_of = [](const auto& one) { return one.second; };
      snapshot.device = std::ranges::max_element(reserved, {}, bytes_of)->first;
    }
    for (const DataValue* segment : segments) {
      if (size_in((*segment)["device"]) == snapshot.device)
        snapshot_data::read_segment(*segment, snapshot);
    }
    snapshot.reserved = std::max(snapshot.reserved, snapshot.allocated);
    return snapshot;
  } catch (const BadData& error) {
    throw BadData(
        fmt::format("cannot read {} as a snapshot of torch's GPU memory: {}", name, error.what()));
  }
}

}  // namespace contprof
