#pragma once

#include "formats/containers/container.hpp"
#include "formats/containers/numpy/type.hpp"
#include "formats/containers/pickle/pickle.hpp"

namespace numcheck::pickle {

/// An array of NumPy's, of JAX's or of the module `array`, as its pickle describes it.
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

/// A NumPy scalar of a floating or complex type.
struct Scalar {
  Array array;
  double real = 0, imaginary = 0;
};

bool is_numpy_scalar(Value value);
/// Absent for the other types.
std::optional<Scalar> read_scalar(Value value);

/// The contents of bytes in any of their spellings. Text is counted, unless its size is `expected`.
ByteRange bytes_of(Value value, std::optional<std::uint64_t> expected);

}  // namespace numcheck::pickle
