#pragma once

// The ways in which two tensors of given shapes could hold the same values.

#include <map>
#include <set>
#include <vector>

#include "numcheck/mapping.hpp"

namespace numcheck::by_value {

/// Where a tensor is sampled.
struct Places {
  /// How many values the samples stand for.
  std::uint64_t count = 0;
  /// Positions in C order.
  std::vector<std::uint64_t> at;

  auto operator<=>(const Places&) const = default;
};

struct Form {
  Rearrangement steps;
  /// The steps in words, the same for any shapes.
  Name text;
  /// The places that correspond. Equal ones have one address.
  const Places *ref = nullptr, *other = nullptr;
  /// NEW holds only a part of a fused tensor of REF, whose other parts may be in other tensors.
  bool splits_ref = false;
};

/// What it returns lasts as long as it does.
class Forms {
 public:
  /// For a tensor as it is.
  const Places* whole(std::uint64_t count);
  /// The same values in the same order. Null unless the shapes hold as many.
  const Form* plain(const Shape& ref, const Shape& other);
  /// All that the shapes allow, from the simplest on.
  const std::vector<const Form*>& between(const Shape& ref, const Shape& other);
  /// Throws Error if the steps do not fit.
  const Form* make(const Rearrangement& steps, const Shape& ref, const Shape& other,
                   bool splits_ref = false);

 private:
  using Shapes = std::pair<Shape, Shape>;

  std::set<Places> places_;
  std::map<std::uint64_t, const Places*> whole_;
  std::map<Shapes, std::map<std::string, Form>> made_;
  std::map<Shapes, std::vector<const Form*>> between_;
};

}  // namespace numcheck::by_value
