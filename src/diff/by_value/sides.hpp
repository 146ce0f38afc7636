#pragma once

// What the stages of the search share: the tensors on offer, their samples, and links between them.

#include <cmath>
#include <span>
#include <vector>

#include "src/diff/align/pairing.hpp"
#include "src/diff/by_value/results.hpp"
#include "src/diff/by_value/samples.hpp"

namespace numcheck::by_value {

/// A tensor that stands for all of its name and call, in any batch and on any rank.
struct Item {
  std::uint32_t tensor = 0;
  /// After the renames.
  Name name;
  /// Shared by the names that differ only in their numbers.
  std::uint32_t kind = 0;
  /// Those of its name, and then its call.
  std::vector<std::int64_t> numbers;
  /// It has no partner by name or by a rule.
  bool is_free = true;
  /// Its least distance as a whole from a related item of the other run, once that is known.
  double nearest = INFINITY;
};

/// One run's items, in its order.
struct Offer {
  const Run& run;
  std::vector<Item> items;
  Samples samples{run};

  [[nodiscard]] const Tensor& tensor(std::uint32_t item) const {
    return run.tensors[items[item].tensor];
  }
  [[nodiscard]] const Shape& shape(std::uint32_t item) const { return tensor(item).shape; }
  /// The items that stand for these of the run's tensors, in rising order.
  [[nodiscard]] std::vector<std::uint32_t> items_for(const std::vector<std::size_t>& tensors) const;
  [[nodiscard]] const Sample& sample(std::uint32_t item, const Places* places) const {
    return samples.of(items[item].tensor, places);
  }
};

/// Two items that may be a pair.
struct Link {
  std::uint32_t ref = 0, other = 0;
  /// Null if their shapes allow none.
  const Form* form = nullptr;
  /// NaN until it is measured.
  double distance = NAN;
  PairedBy basis = PairedBy::value;
  /// The links of one template share it.
  std::uint32_t group = 0;
  /// Their names and shapes pair them as they are, so the search only learns from them.
  bool is_given = false;
};

struct Sides {
  /// Takes the tensors that have values. `by_name` says which of them are free.
  Sides(const Run& ref_run, const Run& other_run, const Pairing& by_name, const Mapping& mapping,
        int thread_count);

  /// Reads what samples they lack, and sets their distances.
  void measure(std::span<Link> links);
  /// By the samples that have been read; infinite without them.
  [[nodiscard]] double distance_of(const Link& link) const;
  /// Weights pair with weights, integers with integers, and so on.
  [[nodiscard]] bool could_pair(std::uint32_t ref_item, std::uint32_t other_item) const;

  Offer ref, other;
  Forms forms;
  int threads;
  /// The pairs that were made by name, without a rule.
  std::vector<Link> named;
};

}  // namespace numcheck::by_value
