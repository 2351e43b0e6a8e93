// Makes the columns' models from a sample, and the slices' fitted keys from those.
#include <algorithm>
#include <numeric>

#include "core/key_model.h"
#include "cpu/radix_sort.h"
#include "cpu/survey.h"

namespace flaggems_cpp::cpu {
namespace {

struct Models {
  ModelShape shape;
  std::vector<Level> levels;
  std::vector<u32> counts;  // Of each model's levels.
};

Models make_models(const Machine& machine, const SliceView& view, const ModelShape& shape) {
  Models models{shape, std::vector<Level>(u64{shape.models} * shape.levels),
                std::vector<u32>(shape.models)};
  Ranges(machine, shape.models, 16 * i64{shape.samples}).each_item([&](u32 model) {
    std::vector<u64> code(2 * u64{shape.samples});
    for (u32 k = 0; k < shape.samples; ++k) {
      code[k] = shape.draw(view, model, k, 0);
    }
    sort_words(machine.single_threaded(), code.data(), &code[shape.samples], shape.samples);
    std::vector<std::pair<u32, u32>> runs;
    for (u32 begin = 0; begin < shape.samples; begin = runs.back().second) {
      runs.emplace_back(
          begin, std::upper_bound(&code[begin], &code[shape.samples], code[begin]) - code.data());
    }
    std::erase_if(runs, [&shape, all = static_cast<u32>(runs.size())](const auto& run) {
      return !shape.keeps(run.first, run.second, all);
    });
    const u32 count = models.counts[model] = static_cast<u32>(runs.size());
    for (u32 index = 0; index < count; ++index) {
      const auto [begin, end] = runs[index];
      models.levels[model * shape.levels + index] =
          shape.level(code[begin], begin, end, index, count);
    }
  });
  return models;
}

// Column by column, since each step of a slice waits for the one before. Slices drop out once they
// have fewer than `fewest` keys left. Returns the most bits that a key needs.
template <class Raw, class Encode>
int fit_range(const SliceView& view, const Models& models, u64 fewest, i64 begin, i64 end,
              Encode encode, u64* keys) {
  constexpr i64 kBatch = 32;
  constexpr u32 kColumnsAtOnce = 4;
  struct Row {
    KeyInterval interval;
    const char* slice;
    u64* key;
  };
  const ModelShape shape = models.shape;
  int bits = shape.columns == view.length ? 0 : KeyInterval::kIncomplete;
  for (; begin < end; begin += kBatch) {
    Row rows[kBatch];
    i64 alive = min(end - begin, kBatch);
    for (i64 i = 0; i < alive; ++i) {
      rows[i].slice = view.slice(begin + i);
      rows[i].key = keys + begin + i;
    }
    for (u32 column = 0; column < shape.columns && alive > 0; ++column) {
      const Level* const levels = &models.levels[u64{column >> shape.pooling} * shape.levels];
      const i64 offset = column * view.element_stride;
      const auto add = [&](auto count) {
        for (i64 i = 0; i < alive; ++i) {
          rows[i].interval.add(encode(load<Raw>(rows[i].slice + offset)), levels, count);
        }
      };
      if (const u32 count = models.counts[column >> shape.pooling]; count == 1) {
        add(std::integral_constant<u32, 1>{});
      } else if (count == 2) {
        add(std::integral_constant<u32, 2>{});
      } else {
        add(count);
      }
      for (i64 i = (column + 1) % kColumnsAtOnce == 0 ? alive : 0; i-- > 0;) {
        if (!rows[i].interval.has(fewest)) {
          *rows[i].key = rows[i].interval.key();
          rows[i] = rows[--alive];
          bits = KeyInterval::kIncomplete;
        }
      }
    }
    for (i64 i = 0; i < alive; ++i) {
      *rows[i].key = rows[i].interval.key();
      bits = max(bits, rows[i].interval.bits());
    }
  }
  return bits;
}

}  // namespace

bool keys_clash(const SliceView& view, const PlanShape& sketch) {
  const u32 slices = min(TieProbe::kSlices, view.count / 16);
  std::vector<TieProbe> probes(slices);
  for (u32 k = 0; k < slices; ++k) {
    probes[k] = TieProbe::of(view, view.slice(sampled_slice(k, view.count)), sketch.exact);
  }
  std::ranges::sort(probes, {}, &TieProbe::keyed);
  u32 clashes = 0;
  for (u32 k = 1; k < slices; ++k) {
    clashes += probes[k].clashes(probes[k - 1]) ? 1 : 0;
  }
  return clashes >= kFewestClashes;
}

void fit_keys(const Machine& machine, const SliceView& view, int budget, int widest, Plan& plan) {
  const u32 samples = static_cast<u32>(min<i64>(max(view.count / 32, 64U), tuning.fit_samples));
  const u32 columns = static_cast<u32>(min(view.length, tuning.fit_columns));
  const Models models = make_models(machine, view, ModelShape::of(columns, samples));
  plan.keys = machine.buffer<u64>(view.count);
  const Ranges parts(machine, view.count, 2 * i64{columns});
  std::vector<int> needed(parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    with_codec(view.codec, [&](auto zero, auto encode) {
      needed[task] = vectorized([&] {
        return fit_range<decltype(zero)>(view, models, max<u64>(u64{1} << (64 - widest), 2), begin,
                                         end, encode, plan.keys.get());
      });
    });
  });
  const int bits = std::ranges::max(needed);
  static_cast<PlanShape&>(plan) = {.bits = bits <= widest ? bits : budget,
                                   .complete = bits <= widest};
}

}  // namespace flaggems_cpp::cpu
