#pragma once

#include <variant>

#include "numcheck/error.hpp"

namespace numcheck {

/// A result, or why there is none.
template <class Result>
using Outcome = std::variant<Result, Message>;

}  // namespace numcheck
