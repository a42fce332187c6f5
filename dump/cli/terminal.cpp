#include "dump/cli/terminal.h"

#include <unistd.h>

#include "recorder/file.h"
#include "recorder/text.h"

namespace contprof::cli {

void tell(const std::string& message) {
  write_all(STDERR_FILENO, "fr-dump: " + printable(message) + "\n");
}

}  // namespace contprof::cli
