#include "src/diff/precision.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace numcheck {
namespace {

int bits_used(const UsedBits& used) { return 52 - std::min(52, std::countr_zero(used.mantissas)); }

Precision narrowest_with(int bits) {
  if (bits <= 7) return Precision::bf16;
  if (bits <= 10) return Precision::f16;
  return bits <= 23 ? Precision::f32 : Precision::f64;
}

TensorPrecision show(DType type, const UsedBits& used, bool telling) {
  const Precision stored = precision_of(type);
  // Masks, counts and constants use few bits in any precision.
  if (used.has_fractions && (telling || bits_used(used) > 20)) {
    return {stored, std::max(stored, narrowest_with(bits_used(used)))};
  }
  return {stored, stored > Precision::f32 ? std::optional(stored) : std::nullopt};
}

struct Tally {
  std::array<std::size_t, 7> showing{};
  std::array<bool, 7> differing{};
  std::size_t total = 0;
  Precision stored = Precision::f64;

  /// Autocast leaves about half of the tensors in f32. An embedding table from a bf16 checkpoint
  /// does not make a run bf16, and is the same on both sides.
  [[nodiscard]] Precision coarsest() const {
    std::size_t coarse = 0;
    // fp8 is a way to store some tensors, not to compute all of them.
    for (auto i = static_cast<std::size_t>(Precision::bf16); i > 0; --i) {
      coarse += showing.at(i);
      if (differing.at(i) && 5 * coarse >= total) return static_cast<Precision>(i);
    }
    return stored;
  }
};

}  // namespace

Precision precision_of(DType type) {
  switch (component_of(type)) {
    case DType::f32: return Precision::f32;
    case DType::f16: return Precision::f16;
    case DType::bf16: return Precision::bf16;
    case DType::e4m3fn:
    case DType::e4m3fnuz: return Precision::e4m3;
    case DType::e5m2:
    case DType::e5m2fnuz: return Precision::e5m2;
    default: return Precision::f64;
  }
}

TensorPrecision show_precision(DType type, const UsedBits& used, const UsedBits& facing,
                               std::uint64_t count) {
  const int bits = bits_used(used);
  const bool fills_a_type = count >= 16 && (bits == 7 || bits == 10);
  const bool was_rounded = bits >= 5 && bits_used(facing) >= bits + (count < 4 ? 12 : 8);
  return show(type, used, fills_a_type || was_rounded);
}

TensorPrecision show_precision_of_extremes(DType type, const UsedBits& used) {
  return show(type, used, bits_used(used) >= 5);
}

SidePrecision infer_precision(std::span<const Pair> pairs, TensorPrecision PairEvidence::*side) {
  Tally weights;
  Tally results;
  for (const Pair& pair : pairs) {
    const PairEvidence& evidence = pair.evidence;
    if (!evidence.holds_floats || !pair.error) continue;
    Tally& tally = evidence.role == Role::weight ? weights : results;
    const TensorPrecision& shown = evidence.*side;
    tally.stored = std::max(tally.stored, std::min(shown.stored, Precision::f32));
    if (!shown.computed) continue;
    const auto place = static_cast<std::size_t>(std::min(*shown.computed, Precision::bf16));
    ++tally.total;
    ++tally.showing.at(place);
    // Weights that are coarse on both sides came so from the checkpoint.
    const bool rounded = evidence.role != Role::weight ||
                         shown.computed > std::min(evidence.ref.computed, evidence.other.computed);
    tally.differing.at(place) =
        tally.differing.at(place) || (rounded && evidence.differs) || shown.stored > Precision::f32;
  }
  SidePrecision inferred{results.coarsest(), weights.coarsest()};
  if (results.total == 0 && weights.total > 0) inferred.compute = inferred.weights;
  inferred.mixed =
      inferred.compute > Precision::f32 &&
      10 * results.showing.at(static_cast<std::size_t>(Precision::f32)) > results.total;
  return inferred;
}

}  // namespace numcheck
