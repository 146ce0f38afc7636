#pragma once

#include <string>
#include <vector>

#include "formats/containers/hdf5/helper/handle.hpp"
#include "formats/store/strided.hpp"

namespace numcheck::hdf5 {

/// A leaf of a dataset's type.
struct Field {
  enum class Kind : std::uint8_t { tensor, not_numeric, unsupported };

  Kind kind = Kind::tensor;
  Message reason;    ///< For the other kinds.
  std::string name;  ///< Empty, or such as ".position.x".
  std::optional<DType> dtype;
  Element element;
  Shape inner_shape;
  /// The type that makes H5Dread deliver just this field, without gaps.
  Handle memory_type;
  /// Whether that is the dataset's own type, so that its stored bytes can be used as they are.
  bool as_stored = true;
};

std::vector<Field> fields_of(hid_t type);

}  // namespace numcheck::hdf5
