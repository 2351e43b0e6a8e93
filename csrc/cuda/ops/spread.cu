// Gives each member something from its group: a copy, a share of a gradient, or a softmax.
#include "cuda/backend.h"
#include "cuda/groups/packs.cuh"
#include "cuda/runtime/launcher.cuh"

namespace flaggems_cpp::cuda {
namespace {

// A pack of a member that is in a group.
struct MemberPack : Place {
  u32 group;
  i64 of_member;  // Where it is in a contiguous array with a row for each member,
  i64 of_group;   // or for each group.
};

// A thread owns a pack of one member's row. `Rule` has of(pack) and outside().
template <class Element, u32 kColumns, class Rule>
struct MapMembers {
  static constexpr Traits kTraits{kThreads, sizeof(Element) < 4 && kColumns > 1 ? 6 : 8};
  using Elements = Pack<Element, kColumns>;

  Rule rule;
  Members members;
  void* result;
  Packs<kColumns> packs;
  Layout of_members;
  Layout of_groups;

  // make_rule(packs) gives the rule for a launch.
  template <class MakeRule>
  static void cover(const Device& device, const Members& members, const Slab& whole, void* result,
                    MakeRule make_rule) {
    Launcher run(device);
    Packs<kColumns>::cover(whole, members.count, [&](const Packs<kColumns>& packs) {
      run(MapMembers{make_rule(packs),
                     members,
                     result,
                     packs,
                     {packs.slab, members.count, whole.columns},
                     {packs.slab, members.groups, whole.columns}});
    });
  }

  u32 blocks(u32 /*full*/) const { return packs.blocks(); }

  FGC_DEVICE void run(Grid grid) const {
    packs.with_own(grid, [&](const Place& place) {
      const u64 group = members.inverse[place.row];
      const i64 at = of_members.at(place, place.row);
      Elements own;
      if (group < members.groups) {
        const u32 known = static_cast<u32>(group);
        own = rule.of({place, known, at, of_groups.at(place, known)});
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

template <class Unit>
struct CopyRule {
  const void* rows;

  FGC_DEVICE Unit outside() const { return {}; }
  FGC_DEVICE Pack<Unit, 1> of(const MemberPack& place) const {
    return Pack<Unit, 1>::load(static_cast<const Unit*>(rows) + place.of_group);
  }
};

template <class Element, u32 kColumns>
struct ShareRule : Spreading {
  using Elements = Pack<Element, kColumns>;

  FGC_DEVICE Element outside() const { return {}; }
  FGC_DEVICE Elements of(const MemberPack& place) const {
    const Element* const whole = static_cast<const Element*>(gradient) + place.of_group;
    Elements own{};
    if (is_extreme(reduction)) {
      const Elements value =
          Elements::load(values.at<Element>(place.batch, place.row, place.column));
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
    const u32 among = sharers(place.row, place.group);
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
  FGC_DEVICE Elements of(const MemberPack& place) const {
    Elements own = Elements::load(values.at<Element>(place.batch, place.row, place.column));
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
    MapMembers<Unit, 1, CopyRule<Unit>>::cover(
        device, job.members, {0, job.values.batches, 0, bytes / unit}, job.spread,
        [&](const Packs<1>& /*packs*/) { return CopyRule<Unit>{job.gradient}; });
  };
  unit == kChunkBytes ? copy(Chunk{}) : with_width(unit, copy);
}

// `other` and `another` are the contiguous arrays that the rule reads elements from.
template <template <class, u32> class Rule, class Job>
void map_floats(const Device& device, const Job& job, const void* other, const void* another,
                void* result) {
  with_float(job.values.codec, [&]<class Element>(Element /*zero*/) {
    with_pack<Element>(job.values, other, another, [&]<u32 kColumns>(Columns<kColumns>) {
      using Own = Rule<Element, kColumns>;
      MapMembers<Element, kColumns, Own>::cover(
          device, job.members, job.values.whole(), result, [&](const Packs<kColumns>& packs) {
            Own rule{job};
            rule.values = packs.template within<Element>(job.values);
            return rule;
          });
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
