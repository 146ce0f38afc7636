#include "src/classify/saved_state.hpp"

#include "src/base/regex.hpp"
#include "src/base/text.hpp"

namespace numcheck {

bool is_optimizer_state(const Tensor& tensor) {
  static const RE2 kState(R"((^|[./])state\.\d+\.|optim\w*[./](.*\.)?state\.)");
  return has_match(tensor.name, kState);
}

bool is_optimizer_moment(const Tensor& tensor) {
  static const RE2 kMoment(
      R"(opt_state|optimizer|exp_avg|momentum(_buffer)?$|(^|[./])\d+[./](mu|nu)[./])");
  return has_match(tensor.name, kMoment);
}

bool is_mean_of_squares(const Tensor& tensor) {
  const std::string_view name = tensor.name;
  // Most names are ruled out faster so.
  if (!contains(name, "_sq") && !contains(name, "square") && !contains(name, "nu")) return false;
  static const RE2 kSquares(
      R"((^|[./])((max_)?exp_avg_sq(_row|_col)?|square_avg)$|opt\w*[./](.*[./])?nu[./])");
  return has_match(tensor.name, kSquares);
}

bool is_step_counter(const Tensor& tensor) {
  return tensor.name.view().ends_with(".step") && element_count(tensor.shape) == 1 &&
         is_optimizer_state(tensor);
}

bool is_initial_infinity(const Tensor& tensor, const Statistics& statistics) {
  if (statistics.inf() == 0 || statistics.inf() != statistics.count ||
      (tensor.role != Role::none && tensor.role != Role::weight)) {
    return false;
  }
  // As torch.ao, torchao and torchmetrics name them. An Inf of the other sign was observed.
  static const RE2 kMinimum(R"((^|[./])min_val(s|ue)?$)");
  static const RE2 kMaximum(R"((^|[./])max_val(s|ue)?$)");
  static const RE2 kBest(
      R"((?i)(^|[./_])best(_[^./]*)?([./]value)?$|(^|[./])(min|lowest)_(\w+_)?loss$)");
  if (has_match(tensor.name, kMinimum)) return statistics.pos_inf == statistics.count;
  if (has_match(tensor.name, kMaximum)) return statistics.neg_inf == statistics.count;
  return statistics.count == 1U && has_match(tensor.name, kBest);
}

}  // namespace numcheck
