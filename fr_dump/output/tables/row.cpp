#include "fr_dump/output/tables/row.h"

#include <cmath>

#include "base/text.h"

namespace contprof::tables {

void Row::set_real(Column column, std::optional<double> real) {
  if (!real || std::isnan(*real)) return clear(column);
  filled(column).real = *real;
}

void Row::set_text(Column column, std::string_view text) {
  unsigned bits = 0;
  for (const char c : text) bits |= static_cast<unsigned char>(c);
  if (bits >= 0x80) text = owned_[index_of(column)] = valid_utf8(text);
  // SQLite takes a null pointer for NULL.
  filled(column).text = text.empty() ? "" : text;
}

void Row::set_text_of(Column column, std::int64_t number) {
  filled(column).text = owned_[index_of(column)] = std::to_string(number);
}

}  // namespace contprof::tables
