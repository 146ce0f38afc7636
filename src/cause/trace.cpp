#include "src/cause/trace.hpp"

#include <algorithm>

namespace numcheck {

Trace::Trace(const Run& marked, std::vector<Mark> marks)
    : run(marked),
      marks_(std::move(marks)),
      frames_(frames_of(run.tensors)),
      passes_(
          group_by(run.tensors.size(), [this](std::size_t i) { return run.tensors[i].pass(); })) {
  for (std::size_t i = 0; i < marks_.size(); ++i)
    flags_a_batch_ = flags_a_batch_ || (is_flagged(i) && run.tensors[i].batch);
}

Groups::Members Trace::before(std::size_t i) const {
  const Groups::Members pass = pass_of(i);
  return {pass.begin(), std::ranges::lower_bound(pass, i)};
}

bool Trace::came_from_sound_inputs(std::size_t i) const {
  bool any_input = false;
  for (const std::size_t member : frame_of(i)) {
    const Tensor& tensor = run.tensors[member];
    if (!goes_into_frame(tensor.role) || marks_[member] == Mark::unpaired) continue;
    if (!is_sound(member) || tensor.lacks_inputs) return false;
    any_input = any_input || is_incoming(tensor.role);
  }
  return any_input;
}

}  // namespace numcheck
