#include "src/gpu/offload.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "src/gpu/compare_tile.hpp"
#include "src/gpu/scan_tile.hpp"

namespace numcheck::gpu {
namespace {

/// Of a tile's wider side. Cuts depend only on the values, so batching changes no result.
constexpr std::size_t kSideBytes = Batcher::kMostTileBytes / 2;
/// Between these, a double's square neither overflows nor vanishes.
constexpr double kTiny = 1e-120, kHuge = 1e140;

Encoding encoding_of(DType type) {
  using Specials = FloatFormat::Specials;
  const FloatFormat format = float_format(type);
  const std::uint64_t beyond = format.max_finite_bits() + 1;
  const bool narrow = size_of(type) < 4;
  return {.size = static_cast<std::uint32_t>(size_of(type)),
          .shift = static_cast<std::uint32_t>(narrow ? 23 - format.mantissa_bits : 0),
          .factor = narrow ? std::ldexp(1.0F, 127 - format.bias) : 1,
          .min_normal = format.min_normal_bits(),
          .max_finite = format.max_finite_bits(),
          .inf = format.specials == Specials::ieee ? beyond : format.sign_bit(),
          .lone_nan = format.specials == Specials::negative_zero_nan ? format.sign_bit() : beyond};
}

template <class Sums>
Sums load(const std::byte* bytes) {
  Sums sums;
  std::memcpy(&sums, bytes, sizeof sums);
  return sums;
}

std::uint64_t widen_place(std::uint32_t place) { return place == kNotInTile ? kNowhere : place; }

void move_on(std::uint64_t& place, std::size_t by) { place += place == kNowhere ? 0 : by; }

bool is_out_of_range(double size) { return size > 0 && !(size >= kTiny && size <= kHuge); }

/// Absent if the sums cannot be trusted.
std::optional<PartialStatistics> to_stats(const ScanTile& tile, const ScanSums& sums) {
  const std::uint64_t finite =
      tile.count - sums.nan.count - sums.pos_inf.count - sums.neg_inf.count;
  // Adding 0 turns -0 into the 0 that the CPU reports.
  PartialStatistics stats{.count = tile.count,
                          .nan = sums.nan.count,
                          .pos_inf = sums.pos_inf.count,
                          .neg_inf = sums.neg_inf.count,
                          .zero = sums.zero,
                          .subnormal = sums.subnormal,
                          .saturated = sums.saturated,
                          .overflow = sums.overflow.count,
                          .underflow = sums.underflow,
                          .min = sums.min + 0.0,
                          .max = sums.max + 0.0,
                          .abs_min_nonzero = sums.abs_min_nonzero};
  stats.first[Flaw::nan] = widen_place(sums.nan.first);
  stats.first[Flaw::pos_inf] = widen_place(sums.pos_inf.first);
  stats.first[Flaw::neg_inf] = widen_place(sums.neg_inf.first);
  stats.first[Flaw::overflow] = widen_place(sums.overflow.first);
  if (finite == 0) return stats;
  if (sums.min == sums.max) {
    stats.moments = {finite, stats.min, 0, 0};
    return stats;
  }
  const double offset = sums.sum / static_cast<double>(finite);
  const double m2 = sums.squares - sums.sum * offset;
  // Where the shift was far off, nearly all of the squares cancel.
  if (is_out_of_range(std::max(-sums.min, sums.max)) || !(sums.squares <= 1e6 * m2)) {
    return std::nullopt;
  }
  stats.moments = {finite, tile.shift, offset, m2};
  return stats;
}

std::optional<Differences> to_differences(const CompareSums& sums, std::size_t count,
                                          double masks_below) {
  if (sums.lowest <= masks_below || is_out_of_range(sums.abs_a) || is_out_of_range(sums.max_abs)) {
    return std::nullopt;
  }
  return Differences{.count = count,
                     .compared = sums.compared,
                     .ref_zeros = sums.ref_zeros,
                     .shared_nans = sums.shared_nans,
                     .non_finite_mismatches = sums.mismatches,
                     .violates_tolerance = sums.violates_tolerance,
                     .aa = sums.aa,
                     .bb = sums.bb,
                     .dd = sums.dd,
                     .ad = sums.ad,
                     .abs_a = sums.abs_a,
                     .abs_d = sums.abs_d,
                     .growth = sums.growth,
                     .max_abs = sums.max_abs,
                     .excess = sums.excess,
                     .worst = widen_place(sums.worst),
                     .first_mismatch = widen_place(sums.first_mismatch),
                     .ref_bits = {sums.ref_mantissas, sums.ref_has_fractions},
                     .other_bits = {sums.other_mantissas, sums.other_has_fractions}};
}

}  // namespace

void scan_later(Batcher& batcher, Values values, std::size_t count, const CastLimits& limits,
                std::function<void(const PartialStatistics&)> done) {
  const Encoding type = encoding_of(values.type);
  const std::size_t step = kSideBytes / type.size;
  const auto total = std::make_shared<PartialStatistics>();
  for (std::size_t start = 0; start < count; start += step) {
    const std::size_t size = std::min(step, count - start);
    const auto first = static_cast<double>(load_value(values.type, values.bytes, start));
    batcher.begin_tile<ScanTile>(Kernel::scan, size * type.size);
    const ScanTile tile{.at = batcher.stage(values.from(start).bytes, size * type.size),
                        .count = static_cast<std::uint32_t>(size),
                        .type = type,
                        .overflow_from = std::min(limits.overflow_from, type.max_finite + 1),
                        .underflow_up_to = limits.underflow_up_to,
                        .shift = std::isfinite(first) ? first : 0};
    batcher.add_tile(&tile, [=](const std::byte* batch, const std::byte* sums) {
      std::optional<PartialStatistics> stats = to_stats(tile, load<ScanSums>(sums));
      if (!stats) stats = scan_values(values.type, batch + tile.at, size, limits);
      for (const Flaw flaw : FirstPositions::kLocated) move_on(stats->first[flaw], start);
      total->merge(*stats);
    });
  }
  batcher.then([total, done = std::move(done)] { done(*total); });
}

void compare_later(Batcher& batcher, Values ref, Values other, std::size_t count,
                   const CompareOptions& options, std::function<void(const Differences&)> done) {
  const Tolerance tolerance = options.tolerance.value_or(Tolerance{.atol = INFINITY});
  CompareTile tile{.ref_type = encoding_of(ref.type),
                   .other_type = encoding_of(other.type),
                   .scale = options.scale,
                   .own_share = kOwnShare,
                   .rtol = tolerance.rtol,
                   .atol = tolerance.atol};
  const double masks_below = options.masks_agree ? highest_mask(ref.type, other.type) : -INFINITY;
  const std::size_t step = kSideBytes / std::max(size_of(ref.type), size_of(other.type));
  const auto total = std::make_shared<Differences>();
  for (std::size_t start = 0; start < count; start += step) {
    const std::size_t size = std::min(step, count - start);
    batcher.begin_tile<CompareTile>(Kernel::compare,
                                    size * (size_of(ref.type) + size_of(other.type)));
    tile.ref_at = batcher.stage(ref.from(start).bytes, size * size_of(ref.type));
    tile.other_at = batcher.stage(other.from(start).bytes, size * size_of(other.type));
    tile.count = static_cast<std::uint32_t>(size);
    batcher.add_tile(&tile, [=](const std::byte* batch, const std::byte* sums) {
      std::optional<Differences> found = to_differences(load<CompareSums>(sums), size, masks_below);
      if (!found) {
        found = compare_values({ref.type, batch + tile.ref_at}, {other.type, batch + tile.other_at},
                               size, options);
      }
      move_on(found->worst, start);
      move_on(found->first_mismatch, start);
      total->merge(*found);
    });
  }
  batcher.then([total, done = std::move(done)] { done(*total); });
}

}  // namespace numcheck::gpu
