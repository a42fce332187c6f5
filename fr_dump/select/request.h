// --request: a request's time, and what belongs to it.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/model/input_clock.h"
#include "fr_dump/model/recording.h"

namespace contprof::selecting {

// Times in order, joined where they meet.
class Periods {
 public:
  void add(Period time) { periods_.push_back(time); }
  void tidy();  // after the last add()
  void shift(std::int64_t ns);
  bool meets(Period time) const;
  bool covers(Period time) const;
  bool has_one_within(Period time) const;

 private:
  const Period* first_until(std::int64_t ns) const;

  std::vector<Period> periods_;
};

// What the events that carry a request's id tell, in all processes, on the input's clock.
struct Request {
  std::set<std::string, std::less<>> ids;  // an engine can know it by another
  Period time;
  Periods periods;
  // It is not one thread's work: it awaits, or was measured elsewhere.
  bool is_spread = false;
};

// The id that an event carries, as text. Empty if it has none.
std::string request_id_of(const Event& event);
// Throws an error that lists the ids that there are.
Request find_request(std::span<Process> processes, const InputClock& clock, const std::string& id);

using CutTo = std::function<std::vector<Process>(Period)>;
// The processes that have a share in the request, with that share alone. `whole` is read for GPU
// work that ends after the request, and `cut_to` gives the same processes for a range of time.
std::vector<Process> only_request(const Request& request, std::span<Process> whole,
                                  const InputClock& clock, const CutTo& cut_to,
                                  const std::string& left_out);

}  // namespace contprof::selecting
