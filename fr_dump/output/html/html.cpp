#include "fr_dump/output/html/html.h"

#include "base/text.h"
#include "fr_dump/output/html/report.h"
#include "fr_dump/output/html/template.h"

namespace contprof {
namespace html {
namespace {

constexpr std::size_t kMostPageBytes = 4'900'000;

std::string replacing(std::string_view text, char old, std::string_view with) {
  std::string result;
  for (const char c : text) c == old ? result += with : result += c;
  return result;
}

std::string as_html_line(std::string_view text, std::size_t most_bytes) {
  return replacing(replacing(printable(cut_utf8(text, most_bytes)), '&', "&amp;"), '<', "&lt;");
}

// For viewers that run no scripts, as ticket systems' previews do not.
std::string plain_findings(const Explanation& explanation) {
  constexpr std::size_t kMostListed = 10;
  std::string text = "<p>" + as_html_line(explanation.summary, 1000) + "</p><ul>";
  for (std::size_t i = 0; i < std::min(kMostListed, explanation.findings.size()); ++i) {
    const Finding& finding = explanation.findings[i];
    text += "<li>" + format_seconds(finding.ms / 1e3) + ": " + as_html_line(finding.summary, 1000) +
            "</li>";
  }
  return text + "</ul>";
}

std::string page_of(const Report& report, double scale) {
  const std::pair<std::string_view, std::string> parts[] = {
      {"{{title}}", as_html_line(report.explanation.summary, 160)},
      {"{{findings}}", plain_findings(report.explanation)},
      // Only a "<" could end the script element, or change how it is parsed.
      {"{{data}}", replacing(report_json(report, scale), '<', "\\u003c")},
  };
  std::string page;
  std::string_view rest = page_template();
  for (const auto& [mark, text] : parts) {
    const std::size_t at = rest.find(mark);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + mark.size());
  }
  return page.append(rest);
}

}  // namespace
}  // namespace html

void write_html(std::span<Process> processes, const ExportOptions& options, Output& output) {
  const html::Report report = html::gather_report(processes, options.request);
  // All that the data holds is cut by the scale, so this ends.
  for (double scale = 1;; scale *= 0.7) {
    const std::string page = html::page_of(report, scale);
    if (page.size() <= html::kMostPageBytes) return output.write(page);
  }
}

}  // namespace contprof
