// Counts the calls that the override served and passed on.
#pragma once

#include <cstdint>
#include <utility>

#include "aten/override_table.h"

namespace flaggems_cpp::aten {

enum class Verdict : u8 { kServed, kPassedOn };

void count_call(Family family, Verdict verdict);

}  // namespace flaggems_cpp::aten
