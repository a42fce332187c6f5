#pragma once

#include <string_view>

namespace contprof::html {

// page/page.html with its styles and scripts inside. cmake/report_page.cmake defines it.
std::string_view page_template();

}  // namespace contprof::html
