#include "src/core/meant_values.hpp"

#include "src/base/regex.hpp"

namespace numcheck {

bool names_configuration(std::string_view key) {
  static const RE2 kWords(
      R"((?i)(^|[./_])(hyper_?param(eter)?s|hparams|config|cfg|args|kwargs|options|settings|)"
      R"(defaults|param_groups|callbacks|schedulers?)($|[./]))",
      RE2::Latin1);
  return has_match(key, kWords);
}

bool names_log(std::string_view key) {
  static const RE2 kWords(R"((?i)(^|[./_])(logs?|history)($|[./]))", RE2::Latin1);
  return has_match(key, kWords);
}

bool means_infinity(std::string_view key) {
  // A bare "max" or "abs_max" is a measurement, while "max_norm" is a limit.
  static const RE2 kWords(
      R"((?i)(^|[./_])(best|wors[et]|lowest|highest|(min|max)_[a-z0-9]+|limits?|clip|clamp|)"
      R"(cutoff|thresh(olds?)?|bounds?|ranges?|bins|edges|timeout|patience|norm_type|ord|)"
      R"(valid_(min|max))($|[./_]))",
      RE2::Latin1);
  return has_match(key, kWords) || names_configuration(key);
}

bool is_meant_attribute(std::string_view name, bool has_nan) {
  // netCDF, Zarr and others say so which value stands for a gap in the data.
  static const RE2 kFillValue("(?i)fill|missing|nodata", RE2::Latin1);
  return has_match(name, kFillValue) || (!has_nan && means_infinity(name));
}

std::string attributes_of(std::string_view object) {
  return std::string(object).append(object.empty() ? "attrs" : ".attrs");
}

}  // namespace numcheck
