#pragma once

// Results as bytes, for other copies of this same program. A type that is more than plain data
// lists its members in a function `carry(wire, value)`, which serves in both directions.

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "numcheck/error.hpp"

namespace numcheck {

template <bool Packs>
class Wire {
 public:
  Wire() = default;
  explicit Wire(std::string_view packed) : rest_(packed) {}

  template <class... Values>
  void operator()(Values&... values) {
    (pass(values), ...);
  }

  [[nodiscard]] const std::string& packed() const { return packed_; }
  [[nodiscard]] bool at_end() const { return rest_.empty(); }

 private:
  template <class Value>
  void pass(Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      pass_bytes(&value, sizeof value);
    } else if constexpr (requires { value.resize(0); }) {
      std::size_t size = value.size();
      pass(size);
      value.resize(size);
      for (auto& item : value) pass(item);
    } else {
      carry(*this, value);
    }
  }

  void pass_bytes(void* bytes, std::size_t size) {
    if constexpr (Packs) {
      packed_.append(static_cast<const char*>(bytes), size);
    } else {
      if (size > rest_.size())
        throw Error("the processes run different builds of numcheck; install one everywhere");
      std::memcpy(bytes, rest_.data(), size);
      rest_.remove_prefix(size);
    }
  }

  std::string packed_;
  std::string_view rest_;
};

using Packer = Wire<true>;
using Unpacker = Wire<false>;

}  // namespace numcheck
