// A RequestLife is the phases that a request went through in one period, with no gap between them.
#pragma once

#include "fr_dump/analysis/explain/requests/server_log.h"

namespace contprof::explain {

// A ServedRange is the range that is explained.
struct ServedRange {
  enum class Kind : std::uint8_t { kRequest, kFirstToken, kNextToken, kStep };

  Kind kind = Kind::kRequest;
  Period time;
  bool is_unfinished = false;
  RequestKey request;
  std::string client_id;
  double proxy_ms = 0;
  double tokenise_ms = 0;
};

struct LifePart {
  Period time;
  Phase phase = Phase::kSent;
};
using RequestLife = std::vector<LifePart>;

RequestLife life_of(const ServedRange& range, const EngineLog& engine);

}  // namespace contprof::explain
