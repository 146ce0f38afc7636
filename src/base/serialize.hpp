#pragma once

// Values as bytes, for other processes of this same build.

#include <optional>
#include <sstream>
#include <string>

#include <cereal/archives/binary.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>

namespace numcheck {

/// Lets an archive take a struct of plain numbers as it lies in memory.
template <class Plain>
auto as_bytes(Plain& value) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  return cereal::binary_data(&value, sizeof value);
}

template <class Value>
std::string serialized(const Value& value) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive archive(stream);
  archive(value);
  return std::move(stream).str();
}

/// Absent if `bytes` end early.
template <class Value>
std::optional<Value> deserialized(std::string bytes) {
  std::istringstream stream(std::move(bytes));
  cereal::BinaryInputArchive archive(stream);
  try {
    Value value;
    archive(value);
    return value;
  } catch (const cereal::Exception&) {
    return std::nullopt;
  }
}

}  // namespace numcheck
