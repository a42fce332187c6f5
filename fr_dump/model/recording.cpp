#include "fr_dump/model/recording.h"

#include <algorithm>

namespace contprof {

Process::Process(std::string path, Open open) : path_(std::move(path)), open_(std::move(open)) {
  note(*open_());
}

void Process::with_source(const std::function<void(StoredSource&)>& use) {
  const std::unique_ptr<StoredSource> source = open_();
  use(*source);
  note(*source);
}

void Process::note(const StoredSource& source) {
  info_ = source.info();
  info_.threads.clear();
  extent_ = source.extent();
  warnings_ = source.warnings();
}

void put_triggering_first(std::vector<Process>& processes) {
  std::stable_partition(processes.begin(), processes.end(), [](const Process& process) {
    return process.info().trigger.kind != TriggerKind::kPeer;
  });
}

}  // namespace contprof
