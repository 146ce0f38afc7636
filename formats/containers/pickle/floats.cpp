#include "formats/containers/pickle/floats.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/codecs/text_encodings.hpp"
#include "formats/containers/pickle/arrays.hpp"
#include "formats/containers/pickle/training.hpp"
#include "src/base/text.hpp"
#include "src/core/meant_values.hpp"

namespace numcheck::pickle {
namespace {

constexpr std::size_t kMostSkipped = 100;
constexpr std::size_t kMostScalars = 1024;
/// Shared references let a small pickle hold lists of any size.
constexpr std::size_t kMostItems = 32'000'000;
/// A shorter list with an Inf is more likely a range or a box than a tensor's values.
constexpr std::size_t kShortestTensor = 8;

bool fits_f32(double number) {
  return !std::isfinite(number) || (std::abs(number) <= std::numeric_limits<float>::max() &&
                                    static_cast<float>(number) == number);
}

/// The shape that a list has if all its rows are like the first. Empty if it holds no number.
Shape shape_by_first_items(Value list) {
  Shape shape;
  while (as(list, Node::Kind::sequence) != nullptr) {
    if (list.items().empty() || shape.size() == kMaxRank) return {};
    shape.push_back(list.items().size());
    list = list.items().front();
  }
  const bool is_number = list.kind == Value::Kind::real || list.kind == Value::Kind::integer;
  return is_number || is_numpy_scalar(list) ? shape : Shape();
}

Entry entry_of(const std::string& key, const Shape& shape, const std::vector<double>& numbers,
               DType type) {
  const std::size_t size = size_of(type);
  std::string bytes(numbers.size() * size, '\0');
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (type == DType::f64) {
      std::memcpy(&bytes[i * size], &numbers[i], size);
    } else {
      const auto narrow = static_cast<float>(numbers[i]);
      std::memcpy(&bytes[i * size], &narrow, size);
    }
  }
  return {.key = key,
          .dtype = type,
          .shape = shape,
          .location = dense_array(in_memory(std::move(bytes)), shape, element_of(type))};
}

}  // namespace

void SkippedKeys::add(const std::string& key, Message reason) {
  if (count_ < kMostSkipped) listing_.skipped.push_back({key, std::move(reason)});
  if (count_++ == kMostSkipped) first_unlisted_ = key;
}

void SkippedKeys::finish() {
  if (count_ <= kMostSkipped) return;
  listing_.skipped.push_back(
      {first_unlisted_,
       fmt::format("the first of {} more that are not tensors", count_ - kMostSkipped)});
}

LooseFloats::LooseFloats(const Pickle& pickle, Listing& listing, SkippedKeys& skipped)
    : listing_(listing),
      skipped_(skipped),
      is_checkpoint_(std::ranges::any_of(
          pickle.nodes(), [](const Node& node) { return node.text == kParamGroups; })) {}

bool LooseFloats::take_scalar_slot() { return scalars_++ < kMostScalars; }

void LooseFloats::add_float(double number, const std::string& key) {
  if (std::isfinite(number)) return;
  if (is_bad_setting(key, number) && take_scalar_slot())
    return listing_.entries.push_back(scalar_entry(key, number));
  if (std::isinf(number) && means_infinity(key))
    return skipped_.add(key, "an Inf that its name gives as a limit or a starting value");
  Noted& noted = std::isnan(number) ? nans_ : infinities_;
  if (noted.count++ == 0) noted.first = key;
}

void LooseFloats::add_numpy_scalar(Value scalar, const std::string& key) {
  const std::optional<Scalar> read = read_scalar(scalar);
  if (!read || (std::isfinite(read->real) && std::isfinite(read->imaginary)))
    return skipped_.add(key, read ? "a finite NumPy scalar" : "a NumPy scalar");
  const bool is_nan = std::isnan(read->real) || std::isnan(read->imaginary);
  const double number = is_nan                   ? std::numeric_limits<double>::quiet_NaN()
                        : std::isinf(read->real) ? read->real
                                                 : read->imaginary;
  if (is_bad_setting(key, number) || names_log(key) || (!is_nan && means_infinity(key)) ||
      !take_scalar_slot()) {
    return add_float(number, key);
  }
  listing_.add(key, [&](Entry& entry) { read->array.describe(entry); });
}

bool LooseFloats::flatten(Value list, const Shape& shape, std::size_t axis,
                          std::vector<double>& numbers) {
  if (as(list, Node::Kind::sequence) == nullptr || list.items().size() != shape[axis]) return false;
  for (const Value item : list.items()) {
    if (++items_seen_ > kMostItems) return false;
    if (axis + 1 < shape.size()) {
      if (!flatten(item, shape, axis + 1, numbers)) return false;
    } else if (item.kind == Value::Kind::real || item.kind == Value::Kind::integer) {
      numbers.push_back(item.real());
    } else {
      const std::optional<Scalar> scalar = is_numpy_scalar(item) ? read_scalar(item) : std::nullopt;
      if (!scalar || is_complex(*scalar->array.type.dtype)) return false;
      numbers.push_back(scalar->real);
    }
  }
  return true;
}

bool LooseFloats::add_list(Value list, const std::string& key) {
  const Shape shape = shape_by_first_items(list);
  if (shape.empty()) return false;
  Value row = list;
  for (std::size_t axis = 1; axis < shape.size(); ++axis) row = row.at(0);
  const auto is_integer = [](Value item) { return item.kind == Value::Kind::integer; };
  if (std::ranges::all_of(row.items(), is_integer)) return false;
  if (names_setting(key) || names_configuration(key)) return false;
  std::vector<double> numbers;
  if (!flatten(list, shape, 0, numbers) || numbers.size() < 2) return false;
  return add_numbers(numbers, shape, key);
}

bool LooseFloats::add_numbers(const std::vector<double>& numbers, const Shape& shape,
                              const std::string& key) {
  if (names_setting(key) || names_configuration(key)) return false;
  const bool has_nan = std::ranges::any_of(numbers, [](double x) { return std::isnan(x); });
  const bool has_inf = std::ranges::any_of(numbers, [](double x) { return std::isinf(x); });
  const bool overflowed = has_inf && numbers.size() >= kShortestTensor && !means_infinity(key);
  if ((has_nan || overflowed) && !is_checkpoint_ && !names_log(key)) {
    // Python computes in f64, so floats that all fit f32 came out of such a tensor.
    const DType type = std::ranges::all_of(numbers, fits_f32) ? DType::f32 : DType::f64;
    listing_.entries.push_back(entry_of(key, shape, numbers, type));
    return true;
  }
  if (has_nan || has_inf) return false;
  skipped_.add(key, fmt::format("a list of {} finite floats", numbers.size()));
  return true;
}

void LooseFloats::add_typed_list(Value list, DType type, const std::string& key) {
  const Shape shape = {list.items().size()};
  std::vector<double> numbers;
  if (!flatten(list, shape, 0, numbers))
    throw Error("its lists are above the limit of 32 million values; save them as NumPy arrays");
  listing_.entries.push_back(entry_of(key, shape, numbers, type));
}

void LooseFloats::finish() {
  const auto note = [&](const Noted& noted, std::string_view what) {
    if (noted.count == 0) return;
    listing_.notes.emplace_back(fmt::format(
        "{} is {}, though a Python float and not a tensor{}",
        noted.first.empty() ? "its value" : noted.first, what,
        noted.count > 1 ? fmt::format(" (and {})", counted(noted.count - 1, "other")) : ""));
  };
  note(nans_, "NaN");
  note(infinities_, "Inf");
}

}  // namespace numcheck::pickle
