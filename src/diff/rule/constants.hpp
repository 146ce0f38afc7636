#pragma once

// Every number of the rule that tells a bug from rounding. docs/accuracy.md has their scores.

#include <array>
#include <cstdint>

#include "numcheck/noise.hpp"
#include "numcheck/precision.hpp"

namespace numcheck::rule {

/// The relative error that one operation leaves. f32 and f64 also accumulate in themselves, over
/// thousands of terms; narrower types do not. Quantized types have their typical error.
constexpr double roundoff(Precision precision) {
  constexpr std::array kRoundoffs = {0x1p-44, 0x1p-18, 0x1p-11, 0x1p-11, 0x1p-8,
                                     0x1p-7,  0x1p-5,  0x1p-4,  0x1p-3};
  return kRoundoffs.at(static_cast<std::size_t>(precision));
}

// ---- From an expected error to a limit ----

/// How many times the expected error is still rounding.
inline constexpr Measures kJump = {.l2 = 5.5, .l1 = 5, .bias = 3, .peak = 10};
/// Rounding scatters, so a common factor is at most this share of its error.
inline constexpr double kMostGain = 1.0 / 3;
/// The worst of many normal errors, over their root mean square.
inline constexpr double kPeakOverRms = 3;
/// Above this spikiness a few values dominate the norm, so the relative error varies more.
inline constexpr double kSpiky = 2.5;
/// The most by which that widens each limit.
inline constexpr Measures kSpikyWidening = {.l2 = 1.5, .l1 = 1, .bias = 2, .peak = 3};
/// An activation's error may creep up to so many roundings, and so many more for each one before
/// it.
inline constexpr double kCeilingRoundings = 16, kCeilingPerLayer = 2;
/// This is nearly the error of all zeros. More is allowed only up to so many times the expected
/// error, and the report then says that the tensor could not be checked.
inline constexpr double kHighestLimit = 0.9, kJumpAtHighest = 2;
/// However wrong an activation's values are, rounding leaves their mean size within this.
inline constexpr double kHighestBias = 0.6;
/// A layer whose inputs were dumped adds at most this factor to their error, before kJump.
inline constexpr double kLayerGrowth = 2;

// ---- How much is known ----

/// Below this count, an error varies too much to tell the level, and twice as much is allowed.
inline constexpr std::uint64_t kFewValues = 64;
inline constexpr double kFewValuesFactor = 2;
/// Below this count, scatter and bias are one thing.
inline constexpr std::uint64_t kTooFewToScatter = 8;
/// In a dump of fewer activations, layers lie unseen between them, and add up to so many roundings.
inline constexpr std::size_t kFewActivations = 8;
inline constexpr double kMostUnseen = 6;
/// For a guessed order, and for statistics in the place of values.
inline constexpr double kWeakEvidenceFactor = 2;

// ---- Training ----

/// After an optimizer step the two runs' weights differ, by so many roundings or this at most.
inline constexpr double kRoundingsAfterStep = 16, kMostAfterStep = 5e-5;
/// The share of a tensor's error in the batch before that is expected again.
inline constexpr double kShareOfEarlier = 0.5;
/// Adam takes a whole step whatever a gradient's size, so a few small ones go the other way.
inline constexpr double kStepsAstray = 2;
/// A bias that started at zero differs wildly while it hardly matters, so a weight passes on no
/// more than so many roundings, or this.
inline constexpr double kRoundingsFromWeight = 4, kLeastFromWeight = 2e-4;
/// A gradient is a product of more factors than the activation that it belongs to.
inline constexpr double kBackwardFactor = 1.5;
/// A ReLU whose input is within rounding of zero passes a whole gradient in one run and none in the
/// other. That happens to a share of the values, and shows as this times the share's square root.
inline constexpr double kGateFlips = 0.4;
/// That share, in roundings, where the forward pass was not dumped.
inline constexpr double kUnseenGateRoundings = 8;

// ---- Where a model amplifies rounding ----

/// A softmax turns this share of its scores' absolute error into a relative one.
inline constexpr double kSoftmaxShare = 0.5;
/// The most that is allowed for that, in roundings, where the scores are only guessed.
inline constexpr double kMostSoftmaxRoundings = 32;
/// The same share for attention, whose scores' error is estimated from its queries and keys.
inline constexpr double kAttentionShare = 0.15;
/// A norm divides by a spread that may be small for some group, so its worst element may be so many
/// times further off.
inline constexpr double kNormPeakFactor = 4;
/// A router sends a token to at most so many experts.
inline constexpr std::size_t kMostChosen = 8;
/// A token that went to another expert is this many times as wrong as the median one.
inline constexpr double kFlippedOverMedian = 3;
/// Attention hands this share of the flipped tokens' error on to the others.
inline constexpr double kSpreadOfFlips = 0.25;
/// Flipped tokens are looked for before an error may raise the level by this factor.
inline constexpr double kRiseToCheck = 1.5;
/// How many tensors before an index its scores may lie.
inline constexpr std::size_t kScoresWithin = 16;

// ---- Zeros ----

/// A wrong factor or sign leaves the direction alone, and noise does not.
inline constexpr double kSameDirection = 0.98;
/// A bias that the optimizer moves at random is this much smaller than its layer's weight.
inline constexpr double kNegligibleBias = 0.01;
/// A gradient that cancels is left with so many roundings of its neighbours' size.
inline constexpr double kCancelledRoundings = 8;
/// A table that started at zero grows by this share in each batch, and is this small beside others.
inline constexpr double kGrowsFromZero = 0.05, kNegligibleTable = 1e-3;

/// So many zeros in a row are values that were never written, if REF's there are this many times
/// the tensor's root mean square error. They are looked for where the worst element is so far off.
inline constexpr std::size_t kUnwrittenRun = 8;
inline constexpr double kUnwrittenOverError = 4, kUnwrittenPeak = 0.1;

// ---- Quantized tensors ----

/// Values that share a scale come in groups of at least this many.
inline constexpr std::size_t kGroup = 16;
/// On a grid, two values of a group are equal about as often as the relative error is large. This
/// share of that is demanded of a weight, and the second of a result, whose values spread wider.
inline constexpr double kLeastTies = 0.25, kLeastTiesInResult = 0.1;
/// Two bits leave about this error.
inline constexpr double kCoarsestGrid = 0.45;
/// One weight's grid may be this many times as coarse as is usual for its kind, before kJump.
inline constexpr double kGridSpread = 1.5;
/// The largest errors that are still named int8 and e4m3.
inline constexpr double kLikeInt8 = 0.019, kLikeFp8 = 0.05;

// ---- Measured noise ----

/// How many times the measured noise is still rounding. A worst element varies more than a norm.
inline constexpr Measures kNoiseMargin = {.l2 = 4, .l1 = 4, .bias = 4, .peak = 10};
/// Noise is taken to be at least this share of a rounding.
inline constexpr double kLeastNoise = 0.5;
/// The limit on the bias lies between so many roundings, and so many times the L2 noise.
inline constexpr double kLeastBias = 1.5, kMostBias = 2;
/// The noise of a tensor that rounding can change wholly, or give another shape.
inline constexpr double kUnstable = 1;
/// A second run is of another model if a quarter of its tensors are this far from REF's.
inline constexpr double kUnrelated = 0.7;

// ---- How sure the answer is ----

/// An error that is this many times over its limit is no rounding.
inline constexpr double kCertainMargin = 4;
/// Attention scores of up to this size amplify nothing.
inline constexpr double kLargeScores = 16;
/// The margin where larger scores, or routing, may lie unseen before the tensor.
inline constexpr double kCertainMarginIfAmplified = 200;
/// Quantized weights or tf32 that the dump does not show appear within so many activations, as
/// scatter of up to this size.
inline constexpr std::size_t kFirstActivations = 6;
inline constexpr double kHiddenPrecision = 0.25;

}  // namespace numcheck::rule
