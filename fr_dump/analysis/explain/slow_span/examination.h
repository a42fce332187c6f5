// One range, its peers, and the shares of the time by which it exceeds them.
#pragma once

#include <memory>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/excess.h"
#include "fr_dump/analysis/explain/slow_span/peers.h"

namespace contprof::causes {

struct Examination {
  std::shared_ptr<const Scene> scene;
  Case subject;  // with the peers that were looked into
  std::vector<Share> shares;

  double look_ms() const { return scene->look_ms(subject.slow.tid, subject.slow.time); }
  // The mean of something that can be measured of a range.
  template <typename Measure>
  double of_peers(Measure measure) const {
    double sum = 0;
    for (const Range& peer : subject.peers) sum += measure(peer);
    return subject.peers.empty() ? 0 : sum / static_cast<double>(subject.peers.size());
  }
};

Examination examine(Process& process, Case subject);
// What a thread did in these times, with nothing to compare it to. Its idle time is left out.
Examination examine_thread(std::shared_ptr<const Scene> scene, std::uint32_t tid,
                           const Times& times);

}  // namespace contprof::causes
