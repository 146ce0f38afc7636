#include "src/classify/gradients.hpp"

#include "src/base/regex.hpp"

namespace numcheck {

bool names_gradient(std::string_view name) {
  static const RE2 kWord(R"((^|[./_])grad(ient)?s?($|[./\[]|_(norm|\d)))");
  return has_match(name, kWord);
}

std::string parameter_in(std::string_view name) {
  static const RE2 kAffix(R"(^(grad(ient)?|param(eter)?|weight)s?[./]|[./_]grad(\[sum\])?$)");
  std::string parameter(name);
  RE2::GlobalReplace(&parameter, kAffix, "");
  return parameter;
}

}  // namespace numcheck
