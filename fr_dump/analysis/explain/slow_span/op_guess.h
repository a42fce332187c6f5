// Where ops were not recorded, the samples have to tell them from Python: an op gives up the GIL.
#pragma once

#include <set>

#include "fr_dump/analysis/explain/slow_span/scene.h"
#include "fr_dump/analysis/explain/slow_span/survey.h"

namespace contprof::causes {

// One sample says little, so each line is judged once, by all that the scene has of it.
std::set<const Stack*> stacks_like_ops(const Scene& scene);

class OpGuess {
 public:
  OpGuess(const Scene& scene, const Range& range);

  // The parts of the range in which an op can be missing.
  const Times& unseen() const { return unseen_; }
  bool runs_ops(const Stack* stack) const;

 private:
  const Scene& scene_;
  Times unseen_;
  const Stack* python_loop_ = nullptr;  // its innermost function kept the GIL for much of the range
};

}  // namespace contprof::causes
