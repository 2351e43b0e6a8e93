// How many buckets a sample sort has, how large they are, and how large a sample keeps them so.
#pragma once

#include <cmath>

#include "core/portable.h"

namespace flaggems_cpp::cuda {

// Below this size a bucket is not worth a block of its own.
inline constexpr u32 kSmallestBucket = 128;

// Buckets are at most this many times larger than their mean, however much room there is.
inline constexpr u32 kMostHeadroom = 6;

struct BucketLimits {
  u32 capacity;      // What a block can rank.
  u32 percent;       // The share of that which buckets aim at.
  u32 wave;          // Blocks that rank at once.
  u32 most_bins;     // Of one pass, or 0 for two passes.
  u32 slots;         // Scratch for all buckets together.
  u32 most_samples;  // And for the sample.
  float risk;        // The chance to accept that some bucket overflows.
};

struct BucketShape {
  u32 count;
  u32 capacity;  // Slots for each, of which one stays free.
  u32 per_bin;   // With two passes, the buckets in a bin of the first. It divides the count.
  u32 samples;
  u32 most_copies;  // Copies are counted if the sample holds a splitter more often than this.
  u64 per_sample;   // Buckets, times 2^32.

  // No sort of up to `keys` keys in buckets of `capacity` or more has more.
  static u32 most_buckets(u32 keys, u32 capacity, u32 percent, u32 wave) {
    const u32 count = ceil_div(keys, capacity * percent / 100) + min(wave, keys / kSmallestBucket);
    return count + root_of(count);
  }

  static u32 root_of(u32 count) {
    return static_cast<u32>(ceilf(sqrtf(static_cast<float>(count))));
  }

  static BucketShape of(u32 keys, const BucketLimits& limits) {
    const u32 wanted = ceil_div(keys, limits.capacity * limits.percent / 100);
    const u32 whole_waves = ceil_div(wanted, limits.wave) * limits.wave;
    u32 count = max(wanted, min(whole_waves, keys / kSmallestBucket));
    const u32 per_bin = limits.most_bins == 0 ? root_of(count) : 0;
    // Fuller buckets cost less than a second pass.
    count = per_bin != 0 ? ceil_div(count, per_bin) * per_bin : min(count, limits.most_bins);
    const u32 mean = ceil_div(keys, count);
    const u32 capacity =
        min(min(limits.capacity, kMostHeadroom * mean + 64), limits.slots / count) / 8 * 8;

    // With s samples for each, a bucket's size over the mean follows a gamma distribution, and
    // exceeds x with a chance of about exp(-s (x - 1 - ln x)) / 12. This s keeps the chance that
    // any bucket overflows near the risk.
    const float x =
        static_cast<float>(capacity - 1) * static_cast<float>(count) / static_cast<float>(keys);
    const float each = logf(static_cast<float>(count) / (12 * limits.risk)) / (x - 1 - logf(x)) + 4;
    u32 samples = count * static_cast<u32>(each);
    samples = min(samples > keys / 4 && keys > kSmallestBucket * 8 ? keys : min(samples, keys),
                  limits.most_samples);
    // Copies of a splitter that lie before its place in the sample add to its bucket. They may take
    // a quarter of the headroom.
    const float per_bucket = static_cast<float>(samples) / static_cast<float>(count);
    return {count,
            capacity,
            per_bin,
            samples,
            max(static_cast<u32>(per_bucket * (x - 1) / 4), 1U),
            (u64{count} << 32) / samples};
  }
};

}  // namespace flaggems_cpp::cuda
