// Gives each member something from its group: a copy, a share of a gradient, or a softmax.
#include "cuda/backend.h"
#include "cuda/groups/packs.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// A thread owns a pack of one member's row. `Rule` has of(batch, member, group, column) and
// outside().
template <class Element, u32 kColumns, class Rule>
struct MapMembers {
  static constexpr Traits kTraits{kThreads, sizeof(Element) < 4 && kColumns > 1 ? 6 : 8};
  using Elements = Pack<Element, kColumns>;

  Rule rule;
  Members members;
  Slab whole;
  void* result;

  FGC_INLINE Packs<kColumns> packs() const { return {whole, members.count}; }
  u32 blocks(u32 /*full*/) const { return packs().blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    packs().each(grid, [&](u64 batch, u32 member, u64 column) {
      const u64 group = members.inverse[member];
      const u64 at = (batch * members.count + member) * whole.columns + column;
      Elements own;
      if (group < members.groups) {
        const u64 of_group = (batch * members.groups + group) * whole.columns + column;
        own = rule.of({batch, member, static_cast<u32>(group), column, at, of_group});
      } else {
        FGC_UNROLL
        for (Element& element : own.at) {
          element = rule.outside();
        }
      }
      own.store(static_cast<Element*>(result) + at);
    });
  }
};

// Where a pack is.
struct PackPlace {
  u64 batch;
  u32 member;
  u32 group;
  u64 column;
  u64 of_member;  // In a contiguous array with a row for each member,
  u64 of_group;   // or for each group.
};

template <class Unit>
struct CopyRule {
  const void* rows;

  FGC_DEVICE Unit outside() const { return {}; }
  FGC_DEVICE Pack<Unit, 1> of(const PackPlace& place) const {
    return Pack<Unit, 1>::load(static_cast<const Unit*>(rows) + place.of_group);
  }
};

template <class Element, u32 kColumns>
struct ShareRule : Spreading {
  using Elements = Pack<Element, kColumns>;

  FGC_DEVICE Element outside() const { return {}; }
  FGC_DEVICE Elements of(const PackPlace& place) const {
    const Element* const whole = static_cast<const Element*>(gradient) + place.of_group;
    Elements own{};
    if (is_extreme(reduction)) {
      const Elements value =
          Elements::load(values.at<Element>(place.batch, place.member, place.column));
      const Elements extreme = Elements::load(static_cast<const Element*>(result) + place.of_group);
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        if (same_number(widen(value.at[c]), widen(extreme.at[c]))) {
          own.at[c] = share_of(whole[c], ties[place.of_group + c]);
        }
      }
      return own;
    }
    const Elements loaded = Elements::load(whole);
    const u32 among = sharers(place.member, place.group);
    FGC_UNROLL
    for (u32 c = 0; c < kColumns && among != 0; ++c) {
      own.at[c] = among == 1 ? loaded.at[c] : share_of(loaded.at[c], among);
    }
    return own;
  }
};

template <class Element, u32 kColumns>
struct SoftmaxRule : Normalising {
  using Elements = Pack<Element, kColumns>;

  template <class T>
  static FGC_DEVICE Pack<T, kColumns> pack_at(const void* array, u64 at) {
    return Pack<T, kColumns>::load(static_cast<const T*>(array) + at);
  }

  FGC_DEVICE Element outside() const { return Normalising::outside<Element>(); }
  FGC_DEVICE Elements of(const PackPlace& place) const {
    Elements own = Elements::load(values.at<Element>(place.batch, place.member, place.column));
    if (is_backward(formula)) {
      const Elements change = pack_at<Element>(gradient, place.of_member);
      const auto sums = pack_at<Wide<Element>>(totals, place.of_group);
      FGC_UNROLL
      for (u32 c = 0; c < kColumns; ++c) {
        own.at[c] = denormalised(formula == Formula::kLogSoftmaxBackward, own.at[c], change.at[c],
                                 sums.at[c]);
      }
      return own;
    }
    const auto sums = pack_at<Exponentials<Wide<Element>>>(totals, place.of_group);
    FGC_UNROLL
    for (u32 c = 0; c < kColumns; ++c) {
      own.at[c] = normalised(formula == Formula::kLogSoftmax, own.at[c], sums.at[c]);
    }
    return own;
  }
};

// Copies rows in the widest unit that they are made of.
void broadcast(const Device& device, const Spreading& job) {
  const i64 bytes = job.values.columns * job.values.codec.width;
  const int unit = 1 << trailing_zeros(bytes | address_of(job.gradient) | kChunkBytes);
  const auto copy = [&]<class Unit>(Unit /*zero*/) {
    Launcher{device}(MapMembers<Unit, 1, CopyRule<Unit>>{
        {job.gradient}, job.members, {0, job.values.batches, 0, bytes / unit}, job.spread});
  };
  unit == kChunkBytes ? copy(Chunk{}) : with_width(unit, copy);
}

// `other` and `another` are the contiguous arrays that the rule reads elements from.
template <template <class, u32> class Rule, class Job>
void map_floats(const Device& device, const Job& job, const void* other, const void* another,
                void* result) {
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    with_pack<Element>(job.values, other, another, [&](auto columns) {
      Launcher{device}(MapMembers<Element, columns, Rule<Element, columns>>{
          {job}, job.members, job.values.whole(), result});
    });
  });
}

}  // namespace

void spread_gradient(Context& /*context*/, const Device& device, const Spreading& job) {
  if (job.reduction == Reduction::kSum) {
    broadcast(device, job);
  } else {
    map_floats<ShareRule>(device, job, job.gradient, job.result, job.spread);
  }
}

void normalise_groups(Context& /*context*/, const Device& device, const Normalising& job) {
  map_floats<SoftmaxRule>(device, job, job.gradient, nullptr, job.result);
}

}  // namespace flaggems_cpp::cuda
