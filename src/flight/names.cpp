#include <array>

#include <fmt/format.h>

#include "numcheck/flight.hpp"

namespace numcheck::flight {

std::string_view name_of(State state) {
  constexpr std::array<std::string_view, 3> kNames = {"scheduled", "started", "completed"};
  return kNames[static_cast<std::size_t>(state)];
}

std::string_view name_of(Finding::Kind kind) {
  constexpr std::array<std::string_view, 5> kNames = {"missing", "op", "size", "dtype", "state"};
  return kNames[static_cast<std::size_t>(kind)];
}

std::string describe(const Call& call) {
  std::string text = call.op;
  if (call.to)
    text += fmt::format(" {}->{}", call.from ? std::to_string(*call.from) : "?", *call.to);
  const std::string in = call.input_sizes + " " + call.input_dtypes;
  const std::string out = call.output_sizes + " " + call.output_dtypes;
  if (!call.input_sizes.empty()) text += " " + in;
  if (!call.output_sizes.empty() && out != in)
    text += (call.input_sizes.empty() ? " " : " into ") + out;
  return text;
}

}  // namespace numcheck::flight
