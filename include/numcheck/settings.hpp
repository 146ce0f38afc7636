#pragma once

// An optimizer's settings, by their keys in a checkpoint.

#include <string_view>

namespace numcheck {

inline constexpr std::string_view kParamGroups = "param_groups";

/// As in "optimizer.param_groups.0.lr" and a scheduler's "_last_lr.0".
bool names_learning_rate(std::string_view key);
/// That, or anything else in an optimizer's groups.
bool names_setting(std::string_view key);

}  // namespace numcheck
