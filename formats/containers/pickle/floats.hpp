#pragma once

// The floats of a pickle that lie outside its arrays: alone, or in lists.

#include <optional>
#include <string>
#include <vector>

#include "formats/containers/container.hpp"
#include "formats/containers/pickle/pickle.hpp"

namespace numcheck::pickle {

/// Lists what a walk passes over: the first few by name, and the rest as a count.
class SkippedKeys {
 public:
  explicit SkippedKeys(Listing& listing) : listing_(listing) {}

  void add(const std::string& key, Message reason);
  void finish();

 private:
  Listing& listing_;
  std::size_t count_ = 0;
  std::string first_unlisted_;
};

/// Decides which of them are tensors, and accounts for the others. Most are settings, times and
/// logs, in which two healthy runs differ, so only NaN and Inf make one a tensor.
class LooseFloats {
 public:
  LooseFloats(const Pickle& pickle, Listing& listing, SkippedKeys& skipped);
  /// For another format that holds Python's floats.
  LooseFloats(Listing& listing, SkippedKeys& skipped) : listing_(listing), skipped_(skipped) {}

  void add_float(double number, const std::string& key);
  void add_numpy_scalar(Value scalar, const std::string& key);
  /// Takes a list of floats, or lists of them that form an array. False if its items must still be
  /// visited one by one.
  bool add_list(Value list, const std::string& key);
  /// The same for a list that has been read.
  bool add_numbers(const std::vector<double>& numbers, const Shape& shape, const std::string& key);
  /// Takes the items of an array.array, whatever their values.
  void add_typed_list(Value list, DType type, const std::string& key);
  void finish();

 private:
  /// The Python floats of one kind that are no tensors.
  struct Noted {
    std::string first;
    std::size_t count = 0;
  };

  bool take_scalar_slot();
  bool flatten(Value list, const Shape& shape, std::size_t axis, std::vector<double>& numbers);

  Listing& listing_;
  SkippedKeys& skipped_;
  /// Its lists are then logs, whatever their names.
  bool is_checkpoint_ = false;
  Noted nans_, infinities_;
  std::size_t scalars_ = 0;
  std::size_t items_seen_ = 0;
};

}  // namespace numcheck::pickle
