#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck {

/// Values under keys that are like paths. It is shared between threads, and throws Error.
class KeyValueStore {
 public:
  using Visit = FunctionRef<void(std::string_view)>;

  virtual ~KeyValueStore() = default;
  [[nodiscard]] virtual std::optional<ByteRange> find(const std::string& key) const = 0;
  /// Visits the rest of each key that starts with `prefix`, which is empty or ends in a slash.
  virtual void list(const std::string& prefix, Visit visit) const = 0;
};

/// The files below `folder`, which is empty or ends in a slash.
std::shared_ptr<const KeyValueStore> folder_store(std::string folder);

/// Bytes in memory, which last as long as `owner`. With no owner, the caller keeps them alive.
ByteRange memory_range(std::string_view bytes, std::shared_ptr<const void> owner = nullptr);

/// Throws Error if there are more than `limit` bytes.
std::string read_whole(const ByteRange& range, std::uint64_t limit);

}  // namespace numcheck
