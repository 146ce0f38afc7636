#include <array>

#include "numcheck/diff.hpp"

namespace numcheck {
namespace {

template <class Enum, class... Names>
std::string_view pick(Enum value, Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...}.at(
      static_cast<std::size_t>(value));
}

}  // namespace

std::string_view name_of(Assembled::Basis basis) {
  constexpr std::array<std::string_view, 3> kBases = {"map", "metadata", "inferred"};
  return kBases[static_cast<std::size_t>(basis)];
}

std::string_view name_of(Rule rule) { return pick(rule, "auto", "noise", "tolerance", "exact"); }

std::string_view name_of(Precision precision) {
  return pick(precision, "f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2");
}

std::string_view name_of(Verdict verdict) {
  return pick(verdict, "identical", "close", "diverged");
}

std::string_view name_of(Reason reason) {
  return pick(reason, "", "near_zero", "shape", "non_finite", "mask", "integer", "exact",
              "tolerance", "zeros", "rel_l2", "rel_l1", "bias", "peak");
}

std::string_view name_of(Diagnosis::Kind kind) {
  return pick(kind, "scale", "offset", "transposed", "shifted", "localized", "zeros", "non_finite",
              "shape", "precision", "unrelated");
}

}  // namespace numcheck
