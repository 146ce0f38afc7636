#pragma once

#include <string>
#include <unordered_map>

#include "formats/containers/container.hpp"
#include "formats/containers/pickle/pickle.hpp"

namespace numcheck::torch {

/// The values of a torch.save file, by the keys that its pickle uses.
struct Storages {
  std::unordered_map<std::string, ByteRange> ranges;
  /// Why a key has no range.
  std::unordered_map<std::string, Message> errors;
  bool big_endian = false;
};

/// The size of a storage class's elements, as in "torch.FloatStorage". Throws Error if unknown.
std::size_t storage_element_size(std::string_view name);

/// Whether it is a tensor, a parameter or a bare storage.
bool is_tensor(pickle::Value value);

/// Lists a part of a tensor under the tensor's key and an ending, which may be empty.
using VisitPart = FunctionRef<void(pickle::Value, std::string_view)>;

/// Throws Error if the tensor cannot be rebuilt.
void add_tensor(pickle::Value value, const std::string& key, const Storages* storages,
                Listing& listing, VisitPart visit);

}  // namespace numcheck::torch
