#include "fr_dump/input/is_trace.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "base/file.h"
#include "fr_dump/input/chrome_trace/trace_reader.h"
#include "fr_dump/input/frd/merged.h"

namespace contprof {
namespace {

constexpr std::size_t kHeadBytes = 64 << 10;

// tee() copies from a pipe and leaves what is in it. The writer gets a moment to say enough.
std::string head_of_pipe(int pipe) {
  constexpr std::size_t kEnough = 4096;
  constexpr int kTries = 10;
  constexpr int kPauseMs = 20;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const FileDescriptor out(ends[0]);
  const FileDescriptor in(ends[1]);
  std::string head;
  for (int tries = 0; tries < kTries && head.size() < kEnough; ++tries) {
    pollfd closed{pipe, 0, 0};
    const bool is_all = poll(&closed, 1, tries == 0 ? 0 : kPauseMs) != 0;
    head.resize(std::max<ssize_t>(tee(pipe, in.get(), kHeadBytes, 0), 0));
    if (head.empty() || read(out.get(), head.data(), head.size()) != std::ssize(head)) return {};
    if (is_all) break;
  }
  return head;
}

std::string head_of(const std::string& path) {
  const bool is_stdin = path == "-";
  struct stat status {};
  if ((is_stdin ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status)) != 0) return {};
  // To open and close a named pipe would end its writer. These others are held open by us.
  const bool is_held = is_stdin || path == "/dev/stdin" || path.starts_with("/dev/fd/");
  if (!S_ISREG(status.st_mode) && !(S_ISFIFO(status.st_mode) && is_held)) return {};
  const FileDescriptor file(is_stdin ? dup(STDIN_FILENO)
                                     : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (S_ISFIFO(status.st_mode)) {
    pollfd readable{file.get(), POLLIN, 0};
    return file && poll(&readable, 1, -1) > 0 ? head_of_pipe(file.get()) : "";
  }
  std::string head(kHeadBytes, '\0');
  head.resize(std::max<ssize_t>(pread(file.get(), head.data(), head.size(), 0), 0));
  return head;
}

bool has_key(std::string_view text, std::string_view quoted) {
  for (std::size_t at = 0; (at = text.find(quoted, at)) != std::string_view::npos;) {
    at += quoted.size();
    if (kineto::Scanner(text.substr(at), kineto::Quotes::kStrict).take(':')) return true;
  }
  return false;
}

bool is_head_of_trace(std::string_view bytes) {
  kineto::TraceText decoded([&bytes](char* space, std::size_t size) {
    const std::size_t copied = bytes.copy(space, size);
    bytes.remove_prefix(copied);
    return copied;
  });
  const std::string_view text = kineto::without_lead(decoded.next());
  return kineto::begins_like_a_trace(text) &&
         (has_key(text, "\"traceEvents\"") || has_key(text, "\"deviceProperties\"") ||
          has_key(text, "\"distributedInfo\"") || has_key(text, "\"baseTimeNanoseconds\"") ||
          (has_key(text, "\"ph\"") && has_key(text, "\"pid\"")));
}

void add_traces(const std::filesystem::path& folder, int depth, std::vector<std::string>& paths) {
  // Enough for TensorBoard's LOGDIR/RUN, or a folder for each step and one for each host.
  constexpr int kDeepest = 2;
  const std::size_t before = paths.size();
  std::vector<std::filesystem::path> below;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.starts_with('.')) continue;
    if (file->is_directory(error)) below.push_back(file->path());
    const bool is_worth_a_look = depth == 0 || name.find(".json") != std::string::npos;
    if (is_worth_a_look && is_trace(file->path())) paths.push_back(file->path());
  }
  if (paths.size() > before || depth == kDeepest) return;
  for (const std::filesystem::path& inner : below) add_traces(inner, depth + 1, paths);
}

}  // namespace

bool is_trace(const std::string& path) { return is_head_of_trace(head_of(path)); }

bool goes_to_importer(const std::string& path) {
  std::error_code error;
  if (frd::file_of(path) != path) return false;
  if (!std::filesystem::is_regular_file(path, error)) return !path.ends_with(".frd");
  const std::string head = head_of(path);
  return path.ends_with(".frd") ? is_head_of_trace(head) : !head.starts_with("\x04\x22\x4d\x18");
}

std::vector<std::string> traces_in(const std::string& folder) {
  std::vector<std::string> paths;
  add_traces(folder, 0, paths);
  std::ranges::sort(paths, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

}  // namespace contprof
