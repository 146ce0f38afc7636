#include "formats/containers/raw.hpp"

#include <bit>

#include "formats/store/strided.hpp"
#include "src/base/paths.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

constexpr std::string_view kSeparators = "._-";

/// Words such as "long", "half" and "single" occur in layer names, so only a spelling with a
/// width, or "bool", counts.
std::optional<DType> dtype_in_word(std::string_view word) {
  const bool has_digit = word.find_first_of("0123456789") != std::string_view::npos;
  const std::optional<DType> type = has_digit || word == "bool" ? parse_dtype(word) : std::nullopt;
  // c64 is more often a count of channels.
  return type && is_complex(*type) && word.size() <= 4 ? std::nullopt : type;
}

std::optional<Shape> shape_in_word(std::string_view word) {
  return contains(word, "x") ? parse_shape(word) : std::nullopt;
}

}  // namespace

NameHints hints_in_name(std::string_view path) {
  std::string_view name = base_name(path);
  NameHints hints;
  if (const std::size_t dot = name.rfind('.'); dot != std::string_view::npos) {
    hints.dtype = parse_dtype(name.substr(dot + 1));
    hints.explicit_dtype = hints.dtype.has_value();
    if (!dtype_in_word(name.substr(dot + 1)) && !shape_in_word(name.substr(dot + 1)))
      name = name.substr(0, dot);
  }
  // From the end, so that the last of several wins. In "gemm_int8_out" the word is just a word.
  std::string_view later_word;
  while (!name.empty()) {
    const std::size_t separator = name.find_last_of(kSeparators);
    const std::string_view word = name.substr(separator + 1);
    const std::string_view rest =
        name.substr(0, separator == std::string_view::npos ? 0 : separator);
    if (!hints.shape) hints.shape = shape_in_word(word);
    if (!hints.dtype && shape_in_word(later_word)) hints.dtype = parse_dtype(word);
    if (!hints.dtype &&
        (later_word.empty() || shape_in_word(rest.substr(rest.find_last_of(kSeparators) + 1)))) {
      hints.dtype = dtype_in_word(word);
    }
    later_word = word;
    name = rest;
  }
  hints.explicit_dtype = hints.explicit_dtype || (hints.dtype && hints.shape);
  return hints;
}

std::string_view strip_hints(std::string_view name) {
  for (;;) {
    const std::size_t separator = name.find_last_of(kSeparators);
    if (separator == std::string_view::npos || separator == 0) return name;
    const std::string_view word = name.substr(separator + 1);
    if (!dtype_in_word(word) && !shape_in_word(word)) return name;
    name = name.substr(0, separator);
  }
}

void describe_raw(const ByteRange& file, const RawOptions& raw, bool may_share_file, Entry& entry) {
  if (!raw.dtype) {
    throw Error(Remedy::type_raw_file, "a raw file of unknown type");
  }
  entry.dtype = raw.dtype;
  entry.shape_known = raw.shape.has_value();
  if (raw.offset > file.size) throw truncated("the offset", raw.offset, file.size);
  const ByteRange data{file.bytes, raw.offset, file.size - raw.offset};
  const std::size_t size = size_of(*raw.dtype);
  entry.shape = raw.shape.value_or(Shape{data.size / size});
  if (!raw.shape && data.size == 0) {
    throw Error(Remedy::exclude,
                "it holds no values. Its writer was probably interrupted; dump it again");
  }
  const std::uint64_t used = checked_product(element_count(entry.shape), size);
  if (used < data.size && !raw.shape) {
    throw Error(Remedy::check_raw_options,
                "its {} bytes are not a whole number of {} values; it is truncated", data.size,
                name_of(*raw.dtype));
  }
  if (used < data.size && !may_share_file) {
    throw Error("shape {} of {} covers only {} of its {} bytes; correct the shape or the type",
                to_string(entry.shape), name_of(*raw.dtype), used, data.size);
  }
  entry.location =
      dense_array(data, entry.shape, element_of(*raw.dtype, raw.endian == std::endian::big));
}

}  // namespace numcheck
