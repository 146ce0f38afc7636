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

std::string_view name_of(Rule rule) {
  return pick(rule, "auto", "noise", "tolerance", "exact", "measured");
}

std::string_view name_of(PairedBy basis) { return pick(basis, "name", "map", "order", "value"); }

std::string_view name_of(Confidence confidence) { return pick(confidence, "certain", "possible"); }

std::string_view name_of(Verdict verdict) {
  return pick(verdict, "identical", "close", "diverged");
}

std::string_view name_of(Reason reason) {
  return pick(reason, "", "amplified", "near_zero", "shape", "non_finite", "mask", "integer",
              "exact", "tolerance", "zeros", "unwritten", "rel_l2", "rel_l1", "bias", "peak");
}

std::string_view name_of(Diagnosis::Kind kind) {
  return pick(kind, "scale", "offset", "transposed", "shifted", "localized", "zeros", "non_finite",
              "shape", "precision", "unrelated", "permuted", "clipped");
}

}  // namespace numcheck
