// These show an Explanation as text, JSON or HTML, whichever explainer gave it.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/page.h"

namespace contprof::explain {

// Unless `in_full`, there is only the first finding, with some of its evidence.
void add_text(Page& page, const Explanation& explanation, bool in_full);
void add_fields(Json& json, const Explanation& explanation);
std::string explanation_json(const Explanation& explanation);

// This is for viewers that run no scripts, as ticket systems' previews do not.
std::string explanation_html(const Explanation& explanation);
std::string html_text(std::string_view text, std::size_t most_bytes);
// The result has a bounded size and no paths of dumps, for a page that is passed around.
Explanation shortened(Explanation explanation);

}  // namespace contprof::explain
