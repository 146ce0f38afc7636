#pragma once

// The bytes in a pickle that belong to no array, such as a module's _extra_state.

#include "formats/containers/pickle/floats.hpp"

namespace numcheck::pickle {

/// In any of the spellings that the protocols have for bytes.
bool is_byte_string(Value value);

/// Reads those that hold a saved file, and accounts for the others.
class ByteStrings {
 public:
  ByteStrings(Listing& listing, SkippedKeys& skipped) : listing_(listing), skipped_(skipped) {}

  void add(Value value, const std::string& key);
  /// Transformer Engine keeps its pickled state in a tensor of bytes.
  void add_held_by(const Entry& entry);

 private:
  void add_file(const ByteRange& file, const std::string& key);

  Listing& listing_;
  SkippedKeys& skipped_;
  std::uint64_t decoded_ = 0;
  std::uint64_t held_files_ = 0;
};

}  // namespace numcheck::pickle
