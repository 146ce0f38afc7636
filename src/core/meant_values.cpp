#include "src/core/meant_values.hpp"

#include <re2/re2.h>

namespace numcheck {
namespace {

bool matches(std::string_view key, const RE2& pattern) {
  return RE2::PartialMatch({key.data(), key.size()}, pattern);
}

}  // namespace

bool names_configuration(std::string_view key) {
  static const RE2 kWords(
      R"((?i)(^|[./_])(hyper_?param(eter)?s|hparams|config|cfg|args|kwargs|options|settings|)"
      R"(defaults|param_groups|callbacks|schedulers?)($|[./]))",
      RE2::Latin1);
  return matches(key, kWords);
}

bool names_log(std::string_view key) {
  static const RE2 kWords(R"((?i)(^|[./_])(logs?|history)($|[./]))", RE2::Latin1);
  return matches(key, kWords);
}

bool means_infinity(std::string_view key) {
  // A bare "max" or "abs_max" is a measurement, while "max_norm" is a limit.
  static const RE2 kWords(
      R"((?i)(^|[./_])(best|wors[et]|lowest|highest|(min|max)_[a-z0-9]+|limits?|clip|clamp|)"
      R"(cutoff|thresh(olds?)?|bounds?|ranges?|bins|edges|timeout|patience|norm_type|ord|)"
      R"(valid_(min|max))($|[./_]))",
      RE2::Latin1);
  return matches(key, kWords) || names_configuration(key);
}

}  // namespace numcheck
