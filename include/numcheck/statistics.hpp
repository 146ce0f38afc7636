#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "numcheck/dtype.hpp"

namespace numcheck {

/// What can be wrong with a value.
enum class Flaw : std::uint8_t { nan, pos_inf, neg_inf, overflow, underflow };

inline constexpr std::array kFlaws = {Flaw::nan, Flaw::pos_inf, Flaw::neg_inf, Flaw::overflow,
                                      Flaw::underflow};

class FlawSet {
 public:
  void add(Flaw flaw) { bits_ |= bit(flaw); }
  void add(FlawSet other) { bits_ |= other.bits_; }
  [[nodiscard]] bool has(Flaw flaw) const { return (bits_ & bit(flaw)) != 0; }
  [[nodiscard]] bool any() const { return bits_ != 0; }
  [[nodiscard]] bool only(Flaw flaw) const { return bits_ == bit(flaw); }
  [[nodiscard]] bool any_non_finite() const {
    return has(Flaw::nan) || has(Flaw::pos_inf) || has(Flaw::neg_inf);
  }

 private:
  static std::uint8_t bit(Flaw flaw) { return 1U << static_cast<unsigned>(flaw); }
  std::uint8_t bits_ = 0;
};

/// A statistic that is undefined, or that its source did not record.
inline constexpr Number kUnknown = std::numeric_limits<Number>::quiet_NaN();
inline bool is_known(Number statistic) { return !std::isnan(statistic); }

/// A count is absent only where statistics were recorded without it.
using Count = std::optional<std::uint64_t>;

inline constexpr std::uint64_t kNowhere = std::numeric_limits<std::uint64_t>::max();

/// Where each flaw but underflow first occurs, as a flat position.
class FirstPositions {
 public:
  static constexpr std::array kLocated = {Flaw::nan, Flaw::pos_inf, Flaw::neg_inf, Flaw::overflow};

  std::uint64_t& operator[](Flaw flaw) { return at_[static_cast<std::size_t>(flaw)]; }
  std::uint64_t operator[](Flaw flaw) const { return at_[static_cast<std::size_t>(flaw)]; }

 private:
  std::array<std::uint64_t, kLocated.size()> at_ = {kNowhere, kNowhere, kNowhere, kNowhere};
};

/// The statistics of one slice along the batch axis.
struct SampleStatistics {
  Number min = kUnknown;
  Number max = kUnknown;
  std::uint64_t nan = 0;
  std::uint64_t pos_inf = 0;
  std::uint64_t neg_inf = 0;

  [[nodiscard]] bool is_bad() const { return nan + pos_inf + neg_inf > 0; }
};

/// What is known about one tensor's values. The Numbers cover the finite values only.
struct Statistics {
  Count count, nan, pos_inf, neg_inf, zero, subnormal;
  Count saturated;            ///< Values at the largest magnitude of an fp8 type.
  Count overflow, underflow;  ///< On a cast to the type that was asked about.
  Number min = kUnknown, max = kUnknown;
  Number abs_min = kUnknown, abs_max = kUnknown, abs_min_nonzero = kUnknown;
  Number mean = kUnknown, std = kUnknown, l2 = kUnknown;
  FirstPositions first;  ///< In C order, whatever the storage order.
  std::vector<SampleStatistics> samples;
  /// Flaws that recorded statistics show to be there, without a count. Totals take each as one.
  FlawSet uncounted;
  /// The relative error of statistics that were printed with few digits.
  float resolution = 0;

  [[nodiscard]] std::uint64_t at_least(Flaw flaw) const {
    return count_of(flaw).value_or(uncounted.has(flaw) ? 1 : 0);
  }

  [[nodiscard]] std::uint64_t inf() const {
    return at_least(Flaw::pos_inf) + at_least(Flaw::neg_inf);
  }
  [[nodiscard]] std::uint64_t non_finite() const { return at_least(Flaw::nan) + inf(); }
  [[nodiscard]] Count count_of(Flaw flaw) const {
    return std::array{nan, pos_inf, neg_inf, overflow, underflow}[static_cast<std::size_t>(flaw)];
  }
};

/// Statistics as a run keeps them, in a quarter of the room. Nothing is rounded.
class PackedStatistics {
 public:
  PackedStatistics() = default;
  PackedStatistics(const Statistics& statistics);
  PackedStatistics(const PackedStatistics& other) { *this = other; }
  PackedStatistics(PackedStatistics&&) noexcept = default;
  PackedStatistics& operator=(const PackedStatistics& other) {
    if (this != &other) *this = other ? PackedStatistics(*other) : PackedStatistics();
    return *this;
  }
  PackedStatistics& operator=(PackedStatistics&&) noexcept = default;
  ~PackedStatistics() = default;

  explicit operator bool() const { return bytes_ != nullptr; }
  /// With nothing known, if it holds none.
  Statistics operator*() const;

 private:
  std::unique_ptr<std::byte[]> bytes_;
};

/// Whether nothing in the statistics tells two tensors apart.
inline bool look_alike(const Statistics& left, const Statistics& right) {
  const auto same = [&](Number Statistics::*statistic) {
    return left.*statistic == right.*statistic ||
           (!is_known(left.*statistic) && !is_known(right.*statistic));
  };
  return left.nan == right.nan && left.pos_inf == right.pos_inf && left.neg_inf == right.neg_inf &&
         left.zero == right.zero && same(&Statistics::min) && same(&Statistics::max) &&
         same(&Statistics::abs_min) && same(&Statistics::abs_max) && same(&Statistics::mean) &&
         same(&Statistics::l2);
}

}  // namespace numcheck
