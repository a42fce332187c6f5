#include "dump/save.h"

#include <sys/stat.h>

#include <filesystem>

#include "dump/frd/writer.h"

namespace contprof {
namespace {

class Tee final : public EventSink {
 public:
  Tee(EventSink& first, EventSink& second) : first_(first), second_(second) {}

  void begin(const RecordingInfo& info) override { both(&EventSink::begin, info); }
  void section(Section section) override { both(&EventSink::section, section); }
  void event(const Event& event) override { both(&EventSink::event, event); }
  void end(const RecordingInfo& info) override { both(&EventSink::end, info); }

 private:
  void both(auto method, const auto& argument) {
    (first_.*method)(argument);
    (second_.*method)(argument);
  }

  EventSink& first_;
  EventSink& second_;
};

}  // namespace

void save_dump(EventSource& source, const std::string& path, mode_t mode, EventSink* observer) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  AtomicFile file(path, mode);
  fchmod(file.descriptor(), mode);  // whatever the umask is
  frd::Writer writer(file);
  if (observer != nullptr) {
    Tee both(writer, *observer);
    source.read(both);
  } else {
    source.read(writer);
  }
  file.finish();
}

}  // namespace contprof
