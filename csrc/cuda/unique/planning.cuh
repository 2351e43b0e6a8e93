// Decides how much of the slices to look at for their key plan, and leaves that in the scratch.
#pragma once

#include <optional>

#include "cuda/unique/job.cuh"

namespace flaggems_cpp::cuda {

struct CheckLocality;

// A key from more columns takes so long to pack that the sort has a stage of its own do that first.
inline constexpr int kManyKeyColumns = 2 * kFewColumns;

class Planner {
 public:
  Planner(Launcher& run, const Work& work);

  // Plans from a sample. Unless that gives a guess, the true plan needs at least these bits and at
  // most these columns.
  void sketch();
  // Takes the steps that remain until the keys are ready.
  void finish();
  // The same after a guess that turned out wrong.
  void start_again();

  // Empty where the host has not waited for it.
  const std::optional<Plan>& plan() const { return plan_; }
  const PlanRules& rules() const { return rules_; }
  // True if the sort has its sample already.
  bool sampled() const { return sampled_; }
  void forget_sample() { sampled_ = false; }

 private:
  bool may_guess() const;
  bool wants_sketch() const;
  bool doubts_bitmap() const;
  CheckLocality locality_check() const;
  void plan_by(const Glance& glance);
  void survey_slices(Count columns);
  void survey(Count columns);
  void fit();
  template <class Stage>
  void decide_by(const Stage& stage, bool may_be_ready);
  template <class Launch>
  void if_next(NextStep step, Launch launch);

  Launcher& run_;
  const Work& work_;
  PlanRules rules_;
  bool sketched_ = false;
  bool surveyed_ = false;  // While the sketch was on its way.
  bool sampled_ = false;
  std::optional<Plan> plan_;
};

// The keys by the plan in the scratch, which have at most this many bits.
KeySource planned_keys(const Work& work, int bits);

}  // namespace flaggems_cpp::cuda
