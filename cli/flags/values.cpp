#include "cli/flags/values.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/flags/command.hpp"
#include "numcheck/error.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {
namespace {

template <class T>
T to_number(std::string_view text, T least, T most, std::string_view kind) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc{} && end == text.end() && number >= least && number <= most) return number;
  if (most == std::numeric_limits<T>::max())
    throw Error("'{}' is not {}, {} or more", text, kind, least);
  throw Error("'{}' is not {} from {} to {}", text, kind, least, most);
}

}  // namespace

std::int64_t to_integer(std::string_view text, std::int64_t least, std::int64_t most) {
  return to_number(text, least, most, "a whole number");
}

double to_real(std::string_view text, double least, double most) {
  return to_number(text, least, most, "a number");
}

std::optional<std::string> to_name_or_none(const std::string& text) {
  if (text.empty()) throw Error("it needs a tensor's name, or none");
  return to_lower(text) == "none" ? std::nullopt : std::optional(text);
}

DType to_dtype(std::string_view text) {
  if (const std::optional<DType> type = parse_dtype(text)) return *type;
  throw Error("'{}' is not a dtype; use one of {}", text, dtype_names());
}

DType to_float_type(std::string_view text) {
  const std::optional<DType> type = parse_dtype(text);
  if (type && is_float(*type)) return *type;
  std::string names;
  for (const DType known : kFloatTypes) names.append(" ").append(name_of(known));
  throw Error("'{}' is not a float type; use one of{}", text, names);
}

std::vector<std::string_view> dtype_choices(bool only_floats) {
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(only_floats ? kFloatTypes.back() : DType::c128); ++i) {
    names.push_back(name_of(static_cast<DType>(i)));
  }
  return names;
}

std::size_t to_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) throw Error("'{}' is not one of {}", text, fmt::join(choices, ", "));
  return static_cast<std::size_t>(found - choices.begin());
}

Flag choice_flag(std::string names, std::string value, std::string help,
                 const std::vector<std::string_view>& choices, std::function<void(std::size_t)> set,
                 std::string variable) {
  return {std::move(names),
          std::move(value),
          std::move(help),
          [choices, set = std::move(set)](const std::string& v) { set(to_choice(v, choices)); },
          std::move(variable),
          choices};
}

}  // namespace numcheck::cli
