#include "dump/recording.h"

#include "dump/json.h"
#include "recorder/args.h"

namespace contprof {

std::string describe_args(std::string_view args) {
  std::string text;
  for_each_arg(args, [&text](std::string_view key, const ArgValue& value) {
    text.append(text.empty() ? "" : " ").append(key).append("=");
    if (const auto* plain = std::get_if<std::string_view>(&value)) {
      text += *plain;
    } else {
      Json(text).value(value);
    }
  });
  return text;
}

}  // namespace contprof
