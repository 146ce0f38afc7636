#include "src/classify/saved_state.hpp"

#include <re2/re2.h>

namespace numcheck {
namespace {

bool name_has(const Tensor& tensor, const RE2& pattern) {
  const std::string_view name = tensor.name;
  return RE2::PartialMatch({name.data(), name.size()}, pattern);
}

}  // namespace

bool is_optimizer_state(const Tensor& tensor) {
  static const RE2 kState(R"((^|[./])state\.\d+\.|optim\w*[./](.*\.)?state\.)");
  return name_has(tensor, kState);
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
  static const RE2 kBest(R"((?i)(^|[./_])best(_[^./]*)?$|(^|[./])(min|lowest)_(\w+_)?loss$)");
  if (name_has(tensor, kMinimum)) return statistics.pos_inf == statistics.count;
  if (name_has(tensor, kMaximum)) return statistics.neg_inf == statistics.count;
  return statistics.count == 1U && name_has(tensor, kBest);
}

}  // namespace numcheck
