#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/format.h>

namespace numcheck {

/// Text that is stored once, however many tensors carry it, and lasts as long as the process. Its
/// number depends on the timing of threads, so names have no order; sort by view().
class Name {
 public:
  Name() = default;
  Name(std::string_view text);
  Name(const std::string& text) : Name(std::string_view(text)) {}
  Name(const char* text) : Name(std::string_view(text)) {}

  /// Absent if no such name was ever made.
  static std::optional<Name> find(std::string_view text);

  [[nodiscard]] std::string_view view() const;
  [[nodiscard]] std::string str() const { return std::string(view()); }
  operator std::string_view() const { return view(); }
  [[nodiscard]] bool empty() const { return number_ == 0; }
  [[nodiscard]] std::size_t size() const { return view().size(); }
  /// Its first `size` characters, which take no room of their own.
  [[nodiscard]] Name prefix(std::size_t size) const;
  [[nodiscard]] std::uint32_t number() const { return number_; }

  bool operator==(const Name&) const = default;

  [[nodiscard]] std::string save_minimal(const auto& /*archive*/) const { return str(); }
  void load_minimal(const auto& /*archive*/, const std::string& text) { *this = text; }

 private:
  std::uint32_t number_ = 0;
};

}  // namespace numcheck

template <>
struct std::hash<numcheck::Name> {
  std::size_t operator()(numcheck::Name name) const { return name.number(); }
};

template <>
struct fmt::formatter<numcheck::Name> : fmt::formatter<std::string_view> {
  auto format(numcheck::Name name, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(name.view(), context);
  }
};
