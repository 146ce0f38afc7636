#include "numcheck/settings.hpp"

#include <algorithm>
#include <array>

#include "src/base/paths.hpp"
#include "src/base/text.hpp"

namespace numcheck {

bool names_learning_rate(std::string_view key) {
  constexpr std::array<std::string_view, 6> kNames = {"lr",       "learning_rate", "initial_lr",
                                                      "base_lrs", "_last_lr",      "last_lr"};
  // A scheduler has a list, with one for each group.
  key = key.substr(0, key.find_last_not_of(".0123456789") + 1);
  return std::ranges::count(kNames, last_part(key)) > 0;
}

bool names_setting(std::string_view key) {
  return contains(key, kParamGroups) || names_learning_rate(key);
}

}  // namespace numcheck
