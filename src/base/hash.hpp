#pragma once

#include <cstdint>
#include <functional>

namespace numcheck {

/// One well-mixed hash of several values.
template <class... Parts>
std::size_t hash_of(const Parts&... parts) {
  std::uint64_t hash = 0;
  for (const std::uint64_t part : {std::hash<Parts>()(parts)...}) {
    hash = (hash ^ part) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

/// For hash tables whose keys have a member hash(), or are plain values.
struct KeyHash {
  std::size_t operator()(const auto& key) const {
    if constexpr (requires { key.hash(); }) {
      return key.hash();
    } else {
      return hash_of(key);
    }
  }
};

}  // namespace numcheck
