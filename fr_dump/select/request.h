// These apply --request: they find a request's time, and what belongs to it.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/recording.h"

namespace contprof::select {

// What the events that carry a request's id tell, in all processes, on the input's clock.
struct Request {
  std::set<std::string, std::less<>> ids;  // an engine can know it by another
  Period time;
  IntervalSet periods;
  // It is not one thread's work: it awaits, or was measured elsewhere.
  bool is_spread = false;
};

// Throws an error that lists the ids that there are.
Request find_request(std::span<Recording> processes, const JobClock& clock, const std::string& id);

using CutTo = std::function<std::vector<Recording>(Period)>;
// The processes that have a share in the request, with that share alone. `whole` is read for GPU
// work that ends after the request, and `cut_to` gives the same processes for a range of time.
std::vector<Recording> only_request(const Request& request, std::span<Recording> whole,
                                    const JobClock& clock, const CutTo& cut_to,
                                    const std::string& left_out);

}  // namespace contprof::select
