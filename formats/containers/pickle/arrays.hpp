#pragma once

#include "formats/containers/container.hpp"
#include "formats/containers/numpy/type.hpp"
#include "formats/containers/pickle/pickle.hpp"

namespace numcheck::pickle {

/// A NumPy array as its pickle describes it.
struct Array {
  NumpyType type;
  bool structured = false;
  Shape shape;
  AxisOrder order;
  /// Bytes, or the list of an array of objects.
  Value data;

  void describe(Entry& entry) const;
};

bool is_array(Value value);
/// `value` must satisfy is_array.
Array read_array(Value value);

/// The value of a NumPy scalar, if it is a float32 or a float64.
std::optional<double> float_of_scalar(Value value);

/// The contents of bytes in any of their spellings. Text is counted, unless its size is `expected`.
ByteRange bytes_of(Value value, std::optional<std::uint64_t> expected);

}  // namespace numcheck::pickle
