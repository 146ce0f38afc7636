#pragma once

#include "formats/containers/container.hpp"
#include "formats/containers/pickle/pickle.hpp"

namespace numcheck::pickle {

/// Lists a part of a tensor under the tensor's key and an ending, which may be empty.
using VisitPart = FunctionRef<void(Value, std::string_view)>;

/// How a framework pickles its tensors. The walk itself knows only NumPy's arrays.
class Framework {
 public:
  virtual ~Framework() = default;
  [[nodiscard]] virtual bool is_tensor(Value value) const = 0;
  /// Whether a call of this function holds values, which must then be reached by some name.
  [[nodiscard]] virtual bool makes_values(std::string_view callee) const = 0;
  /// Throws Error if the tensor cannot be rebuilt.
  virtual void add_tensor(Value value, const std::string& key, Listing& listing,
                          VisitPart visit) const = 0;
};

struct WalkOptions {
  const Framework& framework;
  std::string root_key;
  bool uint16_is_bf16 = false;
};

/// Adds every tensor and array in the pickle, named by the keys and attributes that lead to it.
void walk(const Pickle& pickle, const WalkOptions& options, Listing& listing);

}  // namespace numcheck::pickle
