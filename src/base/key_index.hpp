#pragma once

#include <optional>

#include <tsl/robin_set.h>

#include "src/base/hash.hpp"

namespace numcheck {

/// Finds numbered items by a key that each can give. It keeps only the numbers, and so stays small
/// beside millions of items.
template <class Key>
class KeyIndex {
 public:
  using KeyOf = std::function<Key(std::size_t item)>;

  explicit KeyIndex(const KeyOf& key_of) : items_(0, ByKey{key_of}, Equal{{key_of}}) {
    items_.max_load_factor(0.8F);
  }

  /// Returns the first item that was added with the same key, which may be this one.
  std::size_t add(std::size_t item) {
    return *items_.insert(static_cast<std::uint32_t>(item)).first;
  }

  [[nodiscard]] std::optional<std::size_t> find(const Key& key) const {
    const auto item = items_.find(key);
    return item == items_.end() ? std::nullopt : std::optional<std::size_t>(*item);
  }

 private:
  struct ByKey {
    KeyOf key_of;

    [[nodiscard]] Key key(std::uint32_t item) const { return key_of(item); }
    [[nodiscard]] Key key(const Key& given) const { return given; }
    std::size_t operator()(const auto& item) const { return KeyHash()(key(item)); }
  };
  struct Equal {
    using is_transparent = void;
    ByKey by;

    bool operator()(const auto& left, const auto& right) const {
      return by.key(left) == by.key(right);
    }
  };

  tsl::robin_set<std::uint32_t, ByKey, Equal, std::allocator<std::uint32_t>, true> items_;
};

}  // namespace numcheck
