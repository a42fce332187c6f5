// A Recovery turns the rings that this user's killed processes have left in a folder into dumps,
// and frees them. With no folder it does nothing.
#pragma once

#include <memory>
#include <string>

#include "base/background.h"
#include "triggers/storage/archive.h"

namespace contprof {

class Recovery {
 public:
  // Waits a few seconds for that, since a new ring may need their room, and the process may soon
  // be killed again. The rest goes on in the background.
  Recovery(const std::string& folder, Archive& archive, const std::string& program);

  // See BackgroundThread::stop_by.
  bool finish_by(Ticks deadline) { return thread_.stop_by(deadline); }

 private:
  Bell done_;
  BackgroundThread thread_;
};

}  // namespace contprof
