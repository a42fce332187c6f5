#include "fr_dump/output/tables/stack_rows.h"

#include "fr_dump/model/flame_chart.h"

namespace contprof::tables {
namespace {

void set_frame(Row& row, const Frame& frame) {
  row.set_text(Column::kFunction, frame.function);
  row.set_text(Column::kFile, frame.file);
  row.set(Column::kLine, frame.line);
}

}  // namespace

void StackRows::describe(const Event& event, Row& row) {
  if (event.stack.empty()) {
    for (const Column column : {Column::kStackId, Column::kFunction, Column::kFile, Column::kLine})
      row.clear(column);
    return;
  }
  key_.assign(1, (event.flags & kStackCut) != 0 ? '-' : '+');
  for (const Frame& frame : event.stack) {
    key_.append(frame.function).append(1, '\0').append(frame.file).append(1, '\0');
    key_.append(reinterpret_cast<const char*>(&frame.line), sizeof frame.line);
  }
  constexpr std::size_t kMostBytes = 32 << 20;
  constexpr std::size_t kBytesPerEntry = 96;
  if (bytes_ > kMostBytes) forget();
  const auto [known, is_new] = ids_.try_emplace(key_, last_id_ + 1);
  row.set(Column::kStackId, known->second);
  if (is_new) {
    ++last_id_;
    bytes_ += key_.size() + kBytesPerEntry;
    write(event, row);
  }
  set_frame(row, event.stack.back());
}

void StackRows::forget() {
  ids_.clear();
  bytes_ = 0;
}

void StackRows::write(const Event& event, Row& row) {
  if (wanted_[index_of(Table::kStacks)]) {
    const auto label = event.category == Category::kNativeStack ? native_frame_label : frame_label;
    std::string text = (event.flags & kStackCut) != 0 ? "...;" : "";
    for (const Frame& frame : event.stack) text += label(frame) + ';';
    text.pop_back();
    row.set_text(Column::kStack, text);
    sink_.add(Table::kStacks, row);
  }
  if (!wanted_[index_of(Table::kFrames)]) return;
  std::int64_t depth = 0;
  for (const Frame& frame : event.stack) {
    set_frame(row, frame);
    row.set(Column::kDepth, depth++);
    sink_.add(Table::kFrames, row);
  }
}

}  // namespace contprof::tables
