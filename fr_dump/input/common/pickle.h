// These read a pickle of protocol 2 to 5 as data. Nothing in it is imported, called or run.
#pragma once

#include <string_view>

#include "fr_dump/input/common/data_tree.h"

namespace contprof {

bool begins_like_a_pickle(std::string_view bytes);
// Makes its values in `tree`, and returns the outermost. Throws BadData, also if it names a global.
DataValue* unpickle(std::string_view bytes, DataTree& tree);

}  // namespace contprof
