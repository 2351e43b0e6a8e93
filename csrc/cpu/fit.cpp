// Makes the columns' models from a sample, and the slices' fitted keys from those.
#include <algorithm>

#include "cpu/level_finder.h"
#include "cpu/radix_sort.h"
#include "cpu/survey.h"

namespace flaggems_cpp::cpu {
namespace {

// A column's levels.
class Model {
 public:
  Model() = default;
  Model(const Codec& codec, std::vector<Level> levels) : levels_(levels) {
    for (Level& level : levels) {
      level.code = codec.decode(level.code);
    }
    finder_ = LevelFinder(std::move(levels));
  }

  // Narrows the intervals that have at least `fewest` keys left by an element of each slice, and
  // returns whether there was one.
  template <class Raw>
  bool add(const Codec& codec, const char* const* slices, i64 offset, i64 count, u64 fewest,
           KeyInterval* intervals) const {
    const auto finder = finder_.handle();
    bool any = false;
    for (i64 i = 0; i < count; ++i) {
      if (intervals[i].has(fewest)) [[likely]] {
        any = true;
        const Raw raw = load<Raw>(slices[i] + offset);
        if (const Level& level = finder.candidate(raw); level.code == raw) [[likely]] {
          intervals[i].narrow(level.start, level.end);
        } else {
          intervals[i].add(codec.encode<Raw>(raw), levels_.data(), levels_.size());
        }
      }
    }
    return any;
  }

 private:
  std::vector<Level> levels_;
  LevelFinder<Level> finder_;
};

// A model's sample, sorted.
std::vector<u64> draw_sample(const Machine& machine, const SliceView& view, const ModelShape& shape,
                             u32 model) {
  std::vector<u64> drawn(shape.samples);
  std::vector<u64> sorted(shape.samples);
  for (u32 k = 0; k < shape.samples; ++k) {
    drawn[k] = shape.draw(view, model, k, 0);
  }
  sort_into(machine.single_threaded(), drawn.data(), sorted.data(), shape.samples);
  return sorted;
}

// Where the runs of equal codes in a sorted sample begin and end.
std::vector<std::pair<u32, u32>> runs_of(const std::vector<u64>& code) {
  std::vector<std::pair<u32, u32>> runs;
  for (u32 begin = 0; begin < code.size(); begin = runs.back().second) {
    runs.emplace_back(
        begin, std::upper_bound(code.begin() + begin, code.end(), code[begin]) - code.begin());
  }
  return runs;
}

// Each sample's distinct codes, or nothing if one suggests that its column has many more: if over
// a sixteenth of it occurs only once.
std::vector<Codes> few_levels(const std::vector<std::vector<u64>>& samples) {
  std::vector<Codes> levels;
  for (const std::vector<u64>& sample : samples) {
    Codes& own = levels.emplace_back();
    std::size_t once = 0;
    for (const auto& [begin, end] : runs_of(sample)) {
      own.push_back(sample[begin]);
      once += end - begin == 1 ? 1 : 0;
    }
    if (16 * once > sample.size()) {
      return {};
    }
  }
  return levels;
}

Model make_model(const Codec& codec, const ModelShape& shape, const std::vector<u64>& code) {
  std::vector<std::pair<u32, u32>> runs = runs_of(code);
  std::erase_if(runs, [&shape, all = static_cast<u32>(runs.size())](const auto& run) {
    return !shape.keeps(run.first, run.second, all);
  });
  std::vector<Level> levels(runs.size());
  for (u32 index = 0; index < runs.size(); ++index) {
    const auto [begin, end] = runs[index];
    levels[index] = shape.level(code[begin], begin, end, index, runs.size());
  }
  return {codec, std::move(levels)};
}

// A slice is read until it has fewer than `fewest` keys left. Returns the most bits that a key
// needs.
template <class Raw>
int fit_range(const SliceView view, const ModelShape shape, const Model* models, u64 fewest,
              i64 begin, i64 end, u64* keys) {
  int bits = shape.columns == view.length ? 0 : KeyInterval::kIncomplete;
  // Column by column, since each step of one slice has to wait for the step before.
  constexpr i64 kBatch = 64;
  for (; begin < end; begin += kBatch) {
    const i64 count = min(end - begin, kBatch);
    const char* slices[kBatch];
    KeyInterval intervals[kBatch];
    for (i64 i = 0; i < count; ++i) {
      slices[i] = view.slice(begin + i);
      __builtin_prefetch(view.slice(min(begin + i + kBatch, end - 1)));
    }
    bool open = true;
    for (u32 column = 0; open && column < shape.columns; ++column) {
      open = models[column >> shape.pooling].template add<Raw>(
          view.codec, slices, column * view.element_stride, count, fewest, intervals);
    }
    for (i64 i = 0; i < count; ++i) {
      keys[begin + i] = intervals[i].key();
      bits = max(bits, intervals[i].has(fewest) ? intervals[i].bits() : KeyInterval::kIncomplete);
    }
  }
  return bits;
}

}  // namespace

bool keys_clash(const SliceView& view, const PlanShape& sketch) {
  // A key that is too short for the first column still tells most of its values apart.
  const int columns = max(sketch.exact, 1);
  const u32 slices = columns < view.length ? min(TieProbe::kSlices, view.count / 16) : 0;
  std::vector<TieProbe> probes(slices);
  for (u32 k = 0; k < slices; ++k) {
    probes[k] = TieProbe::of(view, view.slice(sampled_slice(k, view.count)), columns);
  }
  std::ranges::sort(probes, {}, &TieProbe::keyed);
  u32 clashes = 0;
  for (u32 k = 1; k < slices; ++k) {
    clashes += probes[k].clashes(probes[k - 1]) ? 1 : 0;
  }
  return clashes >= kFewestClashes;
}

void fit_keys(const Machine& machine, const SliceView& view, std::span<const ColumnRange> surveyed,
              int budget, int widest, Plan& plan) {
  const u32 samples = static_cast<u32>(min<i64>(max(view.count / 32, 64U), tuning.fit_samples));
  const u32 columns = static_cast<u32>(min(view.length, tuning.fit_columns));
  const ModelShape shape = ModelShape::of(columns, samples);
  std::vector<std::vector<u64>> drawn(shape.models);
  Ranges(machine, shape.models, 8 * i64{samples}).each_item([&](u32 model) {
    drawn[model] = draw_sample(machine, view, shape, model);
  });
  plan.keys = machine.buffer<u64>(view.count);
  if (std::vector<Codes> levels = few_levels(drawn); std::ssize(levels) == view.length) {
    // The outliers that a sample misses are often the ends of the range.
    for (std::size_t c = 0; c < surveyed.size(); ++c) {
      insert_code(levels[c], surveyed[c].low);
      insert_code(levels[c], surveyed[c].high);
    }
    if (rank_keys(machine, view, std::move(levels), widest, plan)) {
      return;
    }
  }
  std::vector<Model> models(shape.models);
  Ranges(machine, shape.models, 8 * i64{samples}).each_item([&](u32 model) {
    models[model] = make_model(view.codec, shape, drawn[model]);
  });
  const Ranges parts(machine, view.count, 2 * i64{columns});
  std::vector<int> needed(parts.tasks());
  parts.each([&](i64 task, i64 begin, i64 end) {
    with_width(view.codec.width, [&](auto zero) {
      needed[task] = vectorized<32>([&] {
        return fit_range<decltype(zero)>(view, shape, models.data(),
                                         max<u64>(u64{1} << (64 - widest), 2), begin, end,
                                         plan.keys.get());
      });
    });
  });
  const int bits = std::ranges::max(needed);
  static_cast<PlanShape&>(plan) = {.bits = bits <= widest ? bits : budget,
                                   .complete = bits <= widest};
}

}  // namespace flaggems_cpp::cpu
