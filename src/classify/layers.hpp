#pragma once

// What a tensor is in a model, by the names that the frameworks give.

#include <string>

#include "numcheck/tensor.hpp"

namespace numcheck {

enum class Part : std::uint8_t {
  matrix,      ///< A layer's main weight, of two or more axes.
  gain,        ///< A norm's weight.
  variance,    ///< A norm's running variance.
  bias,        ///< Or any other saved state.
  activation,  ///< Or anything whose name says nothing.
  gradient,
};

Part part_of(const Tensor& tensor);
constexpr bool is_parameter(Part part) { return part <= Part::bias; }

/// Its name less a raw file's type and shape.
std::string_view name_without_hints(const Tensor& tensor);
/// The last part of that, less TensorFlow's ":0".
std::string_view own_name(const Tensor& tensor);

/// A norm's mean or variance, which the forward pass updates. Outside a manifest it has no role.
bool is_running_statistic(const Tensor& tensor);
/// Adapters start at zero, and stay so where no gradient reaches them.
bool is_adapter(const Tensor& tensor);
bool is_in_norm(const Tensor& tensor);
/// The embedding of tokens, or the first layer that sees a picture. No model starts it at zero.
bool is_input_layer(const Tensor& tensor);

/// What a tensor's name shares with its siblings' in other blocks.
struct Kinship {
  /// Its name without that number. Empty if it has none.
  Name pattern;
  /// The number is that of its own layer, as in a Sequential, whose layers need not be alike.
  bool in_sequence = false;
};

Kinship kinship_of(const Tensor& tensor);

}  // namespace numcheck
