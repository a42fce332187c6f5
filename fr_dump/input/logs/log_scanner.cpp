#include <algorithm>
#include <array>
#include <cerrno>

#include "dump/rank_status/digest_line.h"
#include "fr_dump/input/common/text_reader.h"
#include "fr_dump/input/logs/logs.h"

namespace contprof {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;
// More than a digest takes in any wrapping.
constexpr std::size_t kTailKept = 64 << 10;
constexpr std::size_t kReadAtOnce = 1 << 20;
constexpr std::size_t kRoomForBrace = 16;  // and the escapes of the quote after it
constexpr int kMostWrappings = 3;

std::size_t find_key(std::string_view text, std::size_t from = 0) {
  const void* found =
      memmem(text.data() + from, text.size() - from, kDigestKey.data(), kDigestKey.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : kNowhere;
}

std::string without_colours(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; (at = text.find("\x1b[")) != kNowhere;) {
    plain += text.substr(0, at);
    const std::size_t last = text.find_first_not_of("0123456789;:?", at + 2);
    text.remove_prefix(last != kNowhere ? last + 1 : text.size());
  }
  return plain.append(text);
}

std::string without_doubled_quotes(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); i += text.substr(i, 2) == "\"\"" ? 2 : 1)
    plain += text[i];
  return plain;
}

// The key's quotes tell how the digest is wrapped: not at all, in a JSON string, or in CSV.
void find_digests(std::string_view raw, const DigestVisitor& visit, int wrappings = 0) {
  if (find_key(raw) == kNowhere) return;
  const std::string plain = without_colours(raw);
  const std::string_view line = plain;
  for (std::size_t key = 0; (key = find_key(line, key)) != kNowhere; key += kDigestKey.size()) {
    const std::string_view after = line.substr(key + kDigestKey.size());
    const std::size_t from = key - std::min(key, kTailKept / 4);
    const std::string_view before = line.substr(from, key - from);
    // A collector that parsed the JSON may have sorted its keys.
    const bool is_first_key = before.find_last_not_of("\\\" ") == before.rfind('{');
    const std::size_t brace = is_first_key ? before.rfind('{') : before.find('{');
    if (brace == kNowhere) continue;
    const std::string_view text = line.substr(from + brace, kTailKept / 2);
    std::optional<std::string> inner;
    if (after.starts_with("\"\"")) {
      inner = without_doubled_quotes(text);
    } else if (after.starts_with('\\')) {
      inner = unescape_json(text);
    } else if (!after.starts_with('"')) {
      continue;  // only a mention
    }
    if (inner && wrappings < kMostWrappings) {
      // Not the digests after it, to which this loop will come.
      const std::size_t first = find_key(*inner);
      if (first != kNowhere) inner->resize(std::min(inner->size(), find_key(*inner, first + 1)));
      find_digests(*inner, visit, wrappings + 1);
    } else {
      visit(text);
    }
  }
}

// Container runtimes split a line at 16 KiB, which a digest after a progress bar can straddle.
class LineJoiner {
 public:
  explicit LineJoiner(const DigestVisitor& visit) : visit_(visit) {}

  void add(std::string_view line) {
    if (!add_cri(line) && !add_docker(line)) find_digests(line, visit_);
  }
  void finish() {
    for (const std::string& rest : unfinished_) find_digests(rest, visit_);
  }

 private:
  // 2026-03-04T03:12:30.123456789Z stderr P text
  bool add_cri(std::string_view line) {
    const std::size_t space = line.substr(0, 40).find(" std");
    if (space == kNowhere || space < 20 || line[10] != 'T') return false;
    const std::string_view rest = line.substr(space + 1);
    if (rest.size() < 9 || rest[6] != ' ' || (rest[7] != 'P' && rest[7] != 'F')) return false;
    join(rest.starts_with("stderr"), rest.substr(9), rest[7] == 'F');
    return true;
  }

  // {"log":"text\n","stream":"stderr","time":"..."}
  bool add_docker(std::string_view line) {
    constexpr std::string_view kStart = R"({"log":")";
    const std::size_t end = line.starts_with(kStart) ? line.rfind(R"(","stream":"std)") : kNowhere;
    if (end == kNowhere) return false;
    const bool is_stderr = line.find("stderr", end) != kNowhere;
    const bool is_last = line.substr(0, end).ends_with("\\n");
    if (is_last && unfinished_[is_stderr].empty()) return false;
    const std::optional<std::string> text = unescape_json(line.substr(kStart.size()));
    if (text) join(is_stderr, *text, is_last);
    return text.has_value();
  }

  void join(bool is_stderr, std::string_view part, bool is_last) {
    std::string& joined = unfinished_[is_stderr];
    joined += part;
    if (!is_last && joined.size() < kReadAtOnce) return;
    // A digest ends its line, so only a line's end can be one that is yet to be completed.
    const std::size_t done = is_last ? joined.size() : joined.size() - kTailKept;
    find_digests(std::string_view(joined).substr(0, done), visit_);
    joined.erase(0, done);
  }

  const DigestVisitor& visit_;
  std::array<std::string, 2> unfinished_;
};

}  // namespace

std::string scan_log(const std::string& path, const DigestVisitor& visit) {
  TextReader reader(open_input(path));
  LineJoiner joiner(visit);
  std::string text;
  for (bool has_ended = false; !has_ended;) {
    for (const std::size_t before = text.size();
         !has_ended && text.size() - before < kReadAtOnce;) {
      const std::string_view piece = reader.next();
      has_ended = piece.empty();
      text += has_ended ? "\n" : piece;
    }
    std::string_view rest = text;
    for (std::size_t end = 0; (end = rest.find('\n')) != kNowhere; rest.remove_prefix(end + 1)) {
      joiner.add(rest.substr(0, end > 0 && rest[end - 1] == '\r' ? end - 1 : end));
    }
    if (rest.size() > kReadAtOnce) {
      // A line with no end, as when all were joined. It is split where no digest is.
      std::size_t split = rest.size() - kTailKept;
      const std::size_t key = find_key(rest, split - kTailKept);
      if (key != kNowhere && key < split + kTailKept / 2) {
        split = rest.rfind(kDigestKey, split + kTailKept / 2) - kRoomForBrace;
      }
      find_digests(rest.substr(0, split), visit);
      rest.remove_prefix(split);
    }
    text.erase(0, text.size() - rest.size());
  }
  joiner.finish();
  return reader.damage();
}

}  // namespace contprof
