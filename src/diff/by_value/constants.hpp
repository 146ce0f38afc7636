#pragma once

// Every number of the search for pairs by value. A distance is an L1 error over the values' spread:
// 0 for the same values, and about 1.4 for unrelated ones.

#include <cstddef>
#include <cstdint>

namespace numcheck::by_value {

// ---- Samples ----

inline constexpr std::uint64_t kSampleRuns = 32, kRunLength = 8;
inline constexpr std::uint64_t kSampleSize = kSampleRuns * kRunLength;

/// Errors after a bug are large. A strict limit would lose all the pairs after it, and so turn the
/// bug into a match.
inline constexpr double kRelated = 0.7;
/// Few values may be alike by chance, so they must be closer.
constexpr double related_within(std::size_t values) {
  if (values >= 64) return kRelated;
  return values >= 16 ? 0.25 : 0.02;
}
/// Up to this, a tensor has found its partner, and is not tried in other forms.
inline constexpr double kSettled = 0.003;
/// Beyond this, a bug has ruined a pair, and may have left others without a likeness.
inline constexpr double kRuined = 0.1;

// ---- The search ----

/// So many of the nearest sketches are compared by their samples.
inline constexpr std::size_t kCandidates = 16;
/// Every form is tried for so many shapes a side, and for so many tensors at each end of a shape's.
inline constexpr std::size_t kShapesTried = 48, kTensorsTried = 48;
/// A fused tensor has at most so many equal parts, and a batch so many rows.
inline constexpr std::uint64_t kMostParts = 8, kMostRows = 256;
/// Two pairs always lie on a line, so a step in the numbers needs a third.
inline constexpr std::size_t kVotesForStep = 3;

// ---- Look-alikes ----

/// So many pairs before and after one show the level of the error there.
inline constexpr std::size_t kWindow = 16;
/// A level is calm up to this factor over rounding, or over the level before it.
inline constexpr double kCalm = 4;
/// The level before it counts up to so many roundings.
inline constexpr double kMostCalmRoundings = 16;
/// A pair stands out from a calm level above the geometric mean of that level and this.
inline constexpr double kLookAlike = 0.05;
/// So many tensors may be computed beside one, from the same input, as k and v are beside q.
inline constexpr std::size_t kMostBeside = 2;
/// No model damps a real error by this factor.
inline constexpr double kBeyondDamping = 1000;

/// A run without a last result, such as weights, must have so much of its values paired.
inline constexpr double kLeastCovered = 0.9;

}  // namespace numcheck::by_value
