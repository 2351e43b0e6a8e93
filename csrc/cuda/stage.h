// The stages of the grouping kernel, each of which ends at a grid barrier.
#pragma once

#include "core/portable.h"

namespace flaggems_cpp::cuda {

enum class Stage : u8 {
  kStart,
  kCensus,
  kSurvey,
  kPack,
  kSample,
  kPartition,
  kRank,
  kLabel,
  kClear,
  kMark,
  kScan,
  kTally,
  kInsert,
  kCompare,
  kRekey,
  kRegroup,
  kEnd,
};

inline constexpr const char* kStageNames[] = {
    "start", "census", "survey", "pack",   "sample",  "partition", "rank",    "label", "clear",
    "mark",  "scan",   "tally",  "insert", "compare", "rekey",     "regroup", "end"};

}  // namespace flaggems_cpp::cuda
