// The loops over long slices.
#include "cpu/slice_ops.h"

namespace flaggems_cpp::cpu {
namespace {

// Calls f with Folder::fold() for a kind that the compiler knows.
template <class F>
void with_folding(const Folder& folder, F f) {
  if (folder.kind() == Kind::kFloat) {
    f([folder](u64 word) { return folder.fold_floats(word); });
  } else if (folder.kind() == Kind::kBool) {
    f([folder](u64 word) { return folder.fold_bools(word); });
  } else {
    f([](u64 word) { return word; });
  }
}

}  // namespace

i64 SliceOps::first_difference_long(const char* a, const SliceOps& other, const char* b,
                                    i64 from) const {
  if (!view_.dense() || !other.view_.dense()) {
    return with_width(view_.codec.width, [&](auto zero) {
      using Raw = decltype(zero);
      constexpr i64 kElements = kChunkBytes / sizeof(Raw);
      const i64 a_stride = view_.element_stride;
      const i64 b_stride = other.view_.element_stride;
      for (i64 e = from * kElements; e < view_.length; ++e) {
        if (load<Raw>(a + e * a_stride) != load<Raw>(b + e * b_stride) &&
            view_.code<Raw>(a, e) != other.view_.code<Raw>(b, e)) {
          return e / kElements;
        }
      }
      return kSame;
    });
  }
  return vectorized<32>([&] { return first_difference_dense(a, other, b, from); });
}

// Eight lanes each add up products of a word's two halves, offset by a value for its position.
u64 SliceOps::hash_blocks(const char* slice, i64 blocks, const HashSeed& seed) const {
  constexpr int kLanes = kBlockBytes / sizeof(u64);
  const u64 factor = u64{seed.factor[0]} << 32 | seed.factor[1];
  u64 sums[kLanes] = {};
  const auto add_all = [&](auto fold_word) {
    for (i64 block = 0; block < blocks; ++block) {
      Chunk gathered[kBlockChunks];
      const char* at = slice + block * kBlockBytes;
      if (!view_.dense()) {
        for (i64 c = 0; c < kBlockChunks; ++c) {
          gathered[c] = chunk(slice, block * kBlockChunks + c);
        }
        at = reinterpret_cast<const char*>(gathered);
      }
      const u64 salt = scramble(static_cast<u32>(block) + seed.offset) * factor;
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes; ++lane) {
        const u64 word = fold_word(load<u64>(at + lane * sizeof(u64)));
        const u64 salted = word ^ salt;
        sums[lane] += word + (salted & kMaxU32) * (salted >> 32);
      }
    }
  };
  with_folding(folder_, [&](auto fold_word) { vectorized([&] { add_all(fold_word); }); });
  u64 sum = 0;
  for (const u64 lane : sums) {
    sum = finish_hash(sum + lane);
  }
  return sum;
}

bool SliceOps::holds_nan_long(const char* slice) const {
  if (view_.codec.kind != Kind::kFloat) {
    return false;
  }
  const i64 whole = view_.dense() && chunks_ > kShortChunks ? chunks_ - 1 : 0;
  bool nan = whole > 0 && vectorized([&] {
               u64 nans = 0;
               for (i64 word = 0; word < 2 * whole; ++word) {
                 nans |= folder_.nans(load<u64>(slice + word * sizeof(u64)));
               }
               return nans != 0;
             });
  for (i64 c = whole; c < chunks_ && !nan; ++c) {
    nan = has_nan(folder_, chunk(slice, c));
  }
  return nan;
}

}  // namespace flaggems_cpp::cpu
