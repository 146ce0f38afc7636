#pragma once

#include <unordered_map>

#include "formats/containers/pickle/pickle.hpp"
#include "numcheck/error.hpp"

namespace numcheck::torch {

/// The values of a torch.save file, by the keys that its pickle uses.
struct Storages {
  std::unordered_map<std::string, ByteRange> ranges;
  /// Why a key has no range.
  std::unordered_map<std::string, Message> errors;
  bool big_endian = false;
};

/// The type of a storage class's elements, as in "torch.FloatStorage". Throws Error if unknown.
DType storage_type(std::string_view name);

/// In a legacy file the object follows the magic number, the version and the system's description.
pickle::Pickle read_legacy_object(Cursor& cursor);
/// Then comes a list of keys, and for each a count and the values.
Storages read_legacy_storages(const pickle::Pickle& object, Cursor& cursor);

/// The values and the class of the one storage that a legacy file holds.
std::pair<ByteRange, std::string> read_embedded_storage(const ByteRange& file);

}  // namespace numcheck::torch
