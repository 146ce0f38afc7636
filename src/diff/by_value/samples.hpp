#pragma once

#include <unordered_map>
#include <vector>

#include "numcheck/run.hpp"
#include "src/diff/by_value/forms.hpp"

namespace numcheck::by_value {

struct Sample {
  /// NaN stands for any value that is not finite or that hides a score. Empty if none were read.
  std::vector<float> values;
  /// Their median, and their mean distance from it.
  float centre = 0, spread = 0;
  std::uint32_t finite = 0;
  /// The narrowest type that holds them all.
  Precision precision = Precision::f64;
  std::size_t hash = 0;
  /// A constant, or a few whole numbers, are like many other tensors by chance.
  bool tells_apart = false;
};

/// Infinite unless both were read.
double distance(const Sample& ref, const Sample& other);

/// Whether one factor explains most of their difference.
bool differ_by_factor(const Sample& ref, const Sample& other);

/// Whether a tensor has values to take samples of.
bool can_be_sampled(const Tensor& tensor);

/// The samples of one run's tensors. Each tensor is opened once for all that are wanted of it.
class Samples {
 public:
  explicit Samples(const Run& run) : run_(run) {}

  void want(std::uint32_t tensor, const Places* places);
  /// A tensor that cannot be read gives empty samples; comparing it reports why.
  void read(int threads);
  /// Empty unless it was wanted and read.
  [[nodiscard]] const Sample& of(std::uint32_t tensor, const Places* places) const;

 private:
  using Key = std::pair<std::uint32_t, const Places*>;
  struct Hash {
    std::size_t operator()(const Key& key) const { return hash_of(key.first, key.second); }
  };

  const Run& run_;
  std::unordered_map<Key, Sample, Hash> samples_;
  std::vector<Key> wanted_;
};

}  // namespace numcheck::by_value
