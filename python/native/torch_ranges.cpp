// Ranges for what torch does in Python: compiling, and starting a DataLoader.
#include <pybind11/stl.h>

#include <variant>

#include "base/text.h"
#include "python/native/parts.h"
#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "recorder/sources/torch/torch_source.h"

namespace contprof {
namespace {

using RangeFields = std::vector<std::pair<std::string, std::variant<std::int64_t, std::string>>>;

// A path loses its beginning, and other text its end.
std::string shortened_field(std::string_view key, std::string_view text, std::size_t limit) {
  constexpr std::string_view kGap = "...";
  if (text.size() <= limit) return std::string(text);
  if (key != "file") return std::string(cut_utf8(text, limit - kGap.size())).append(kGap);
  return std::string(kGap).append(
      text.substr(cut_utf8(text, text.size() - limit + 2 * kGap.size()).size()));
}

// Shortens the longest texts until all fields fit.
std::string pack_range_fields(const RangeFields& fields, std::size_t room) {
  constexpr std::size_t kStep = 8;
  for (std::size_t limit = kMaxArgText;; limit -= kStep) {
    ArgsBuilder args;
    for (const auto& [key, value] : fields) {
      if (const auto* text = std::get_if<std::string>(&value)) {
        args.add(key, std::string_view(shortened_field(key, *text, limit)));
      } else {
        args.add(key, std::get<std::int64_t>(value));
      }
    }
    if (args.bytes().size() <= room || limit == kStep) return std::string(args.bytes());
  }
}

class TorchRange {
 public:
  TorchRange(Category category, std::string name, RangeFields fields)
      : category_(category), name_(std::move(name)), fields_(std::move(fields)) {
    // The writer first, which starts a forked child's sources.
    if (current_writer() == nullptr || !torch::TorchSource::instance().status().starts_with("on"))
      return;
    span_ = begin_span(name_, pack_range_fields(fields_, kRoomWhileOpen), category_);
  }
  TorchRange(const TorchRange&) = delete;
  TorchRange& operator=(const TorchRange&) = delete;
  // Left open, it would pass for a hang.
  ~TorchRange() { end_span(span_, name_, {}, category_, kUnfinished); }

  void relabel(std::string name, RangeFields fields) {
    name_ = std::move(name);
    fields_ = std::move(fields);
    relabel_span(span_, name_, pack_range_fields(fields_, kRoomWhileOpen));
  }

  void end() {
    const std::string args = pack_range_fields(fields_, kMaxArgsBytes);
    end_span(std::exchange(span_, {}), name_, args, category_);
  }

 private:
  static constexpr std::size_t kRoomWhileOpen = sizeof(OpenEntry::text);

  Category category_;
  std::string name_;
  RangeFields fields_;
  OpenSpan span_;
};

}  // namespace

void define_torch_ranges(pybind11::module_& module) {
  pybind11::class_<TorchRange>(module, "TorchRange", pybind11::module_local())
      .def("relabel", &TorchRange::relabel)
      .def("end", &TorchRange::end);
  module.def("begin_compile", [](RangeFields fields) {
    return std::make_unique<TorchRange>(Category::kCompile, "compile", std::move(fields));
  });
  module.def("begin_annotation", [](std::string name) {
    return std::make_unique<TorchRange>(Category::kAnnotation, std::move(name), RangeFields{});
  });
}

}  // namespace contprof
