#include "formats/containers/numpy/type.hpp"

#include "src/base/text.hpp"

namespace numcheck {
namespace {

std::optional<DType> numeric_type(char code, std::uint64_t size) {
  if (code == 'i' || code == 'u') return integer_type(code == 'i', size);
  if (code == 'b' && size == 1) return DType::boolean;
  if (code == 'c' && size == 8) return DType::c64;
  if (code == 'c' && size == 16) return DType::c128;
  // Of ml_dtypes' one-byte floats, only e5m2 is saved as a float; the rest are opaque.
  for (const DType type : {DType::f64, DType::f32, DType::f16, DType::e5m2}) {
    if (code == 'f' && size == size_of(type)) return type;
  }
  return std::nullopt;
}

}  // namespace

std::optional<NumpyType> parse_numpy_type(std::string_view text) {
  NumpyType type{.big_endian = text.starts_with('>')};
  if (text.find_first_of("<>|=") == 0) text.remove_prefix(1);
  if (text.empty()) return std::nullopt;
  const char code = text.front();
  if (code == 'O') return NumpyType{.kind = NumpyType::Kind::object, .size = 8};
  if (text == "?") return NumpyType{NumpyType::Kind::numeric, DType::boolean, 1};
  const auto size = parse_natural(text.substr(1, text.find('[') - 1));
  if (!size) return std::nullopt;
  type.size = checked_product(*size, code == 'U' ? 4 : 1);
  if (contains("biufcW", {&code, 1})) {
    type.dtype = numeric_type(code, type.size);
    type.kind = type.dtype ? NumpyType::Kind::numeric : NumpyType::Kind::unsupported;
  } else if (code == 'V') {
    if (type.size == 1 || type.size == 2) type.kind = NumpyType::Kind::opaque;
  } else if (!contains("SaUMm", {&code, 1})) {
    return std::nullopt;
  }
  return type;
}

Element NumpyType::apply_to(Entry& entry) const {
  if (kind == Kind::opaque) {
    entry.opaque_size = static_cast<std::uint8_t>(size);
    return element_of(size == 1 ? DType::u8 : DType::u16, big_endian);
  }
  if (!dtype) {
    throw Error("its {}-byte number type is not supported; save it as float64 or complex128", size);
  }
  entry.dtype = dtype;
  return element_of(*dtype, big_endian);
}

}  // namespace numcheck
