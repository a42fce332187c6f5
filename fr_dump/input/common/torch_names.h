// These turn torch's names of collectives and of element types into the recorder's.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace contprof {

// "all_gather" for "_all_gather_base" or "ncclDevKernel_AllGather", and "collective" if unknown.
std::string_view collective_kind(std::string_view name);

struct ElementKind {
  std::string_view scalar_type;  // as "dtype" has it
  std::string_view c_type;       // as "Input type" has it
  std::string_view name;
  std::int64_t bytes;
};

inline constexpr std::array<ElementKind, 12> kElementKinds{{
    {"Float", "float", "float32", 4},
    {"BFloat16", "c10::BFloat16", "bfloat16", 2},
    {"Half", "c10::Half", "float16", 2},
    {"Double", "double", "float64", 8},
    {"Long", "long int", "int64", 8},
    {"Int", "int", "int32", 4},
    {"Short", "short int", "int16", 2},
    {"Char", "signed char", "int8", 1},
    {"Byte", "unsigned char", "uint8", 1},
    {"Bool", "bool", "bool", 1},
    {"Float8_e4m3fn", "c10::Float8_e4m3fn", "float8_e4m3fn", 1},
    {"Float8_e5m2", "c10::Float8_e5m2", "float8_e5m2", 1},
}};

}  // namespace contprof
