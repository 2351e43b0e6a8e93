// The row hash's seed: input that is built to collide under one does not under another.
#include <set>

#include "core/slice_set.h"
#include "cuda/runtime/check.h"

namespace flaggems_cpp {
namespace {

constexpr u32 kChunks = 1000;

// The distinct hashes of chunks whose first word cancels the fixed seed's offset for it.
std::size_t hashes_of_crafted(const HashSeed& seed) {
  const HashSeed fixed;
  const auto hash = [](u32 first, u32 second, const HashSeed& own) {
    return hash_chunk({u64{second} << 32 | first, 0}, 0, own);
  };
  const u32 cancelling = static_cast<u32>(hash(0, 0, fixed) - hash(0, 1, fixed));
  std::set<u64> hashes;
  for (u32 second = 0; second < kChunks; ++second) {
    hashes.insert(hash(cancelling, second, seed));
  }
  return hashes.size();
}

void test_seeds() {
  FGC_ASSERT(hashes_of_crafted({}) == 1);
  FGC_ASSERT(hashes_of_crafted(process_seed()) == kChunks);
}

}  // namespace
}  // namespace flaggems_cpp

int main() {
  flaggems_cpp::test_seeds();
}
