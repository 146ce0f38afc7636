#include "formats/containers/flax/array.hpp"

#include "formats/codecs/narrow_types.hpp"
#include "formats/codecs/text_encodings.hpp"
#include "formats/containers/flax/msgpack.hpp"
#include "formats/store/strided.hpp"

namespace numcheck::flax {
namespace {

constexpr int kArray = 1, kComplex = 2, kScalar = 3;
constexpr std::size_t kLongestDtype = 64;

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): msgpack finds them by name.
/// Takes (shape, dtype, bytes) for an array, and (real, imaginary) for a complex number.
struct Tuple : msgpack::null_visitor {
  bool start_array(std::uint32_t /*size*/) { return ++arrays <= 2; }
  bool visit_positive_integer(std::uint64_t extent) {
    shape.push_back(extent);
    return shape.size() <= kMaxRank;
  }
  bool visit_str(const char* text, std::uint32_t size) {
    return dtype.empty() && (dtype = {text, size}).size() <= kLongestDtype;
  }
  bool visit_bin(const char* bytes, std::uint32_t size) {
    return !std::exchange(values, std::string_view(bytes, size));
  }
  bool visit_float64(double part) {
    parts.append(reinterpret_cast<const char*>(&part), sizeof part);
    return parts.size() <= size_of(DType::c128);
  }
  static bool visit_negative_integer(std::int64_t /*number*/) { return false; }
  static bool visit_ext(const char* /*bytes*/, std::uint32_t /*size*/) { return false; }
  static bool start_map(std::uint32_t /*size*/) { return false; }

  int arrays = 0;
  Shape shape;
  std::string_view dtype;
  std::optional<std::string_view> values;
  std::string parts;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

bool is_numeric(std::string_view dtype) {
  return !dtype.starts_with("str") && !dtype.starts_with("bytes") &&
         !dtype.starts_with("datetime") && !dtype.starts_with("timedelta");
}

}  // namespace

Array read_extension(int type, std::string_view payload, const ByteRange& range) {
  if (type != kArray && type != kComplex && type != kScalar) {
    throw Error(Remedy::exclude,
                "msgpack extension {} is not one of Flax's, and is not read; save the tensors as "
                "safetensors or .npy",
                type);
  }
  Tuple tuple;
  std::size_t end = 0;
  if (msgpack::parse(payload.data(), payload.size(), end, tuple) && end == payload.size()) {
    if (type == kComplex && !tuple.parts.empty())
      return {{}, "c128", in_memory(std::move(tuple.parts))};
    if (type != kComplex && tuple.values) {
      const auto start = static_cast<std::uint64_t>(tuple.values->data() - payload.data());
      return {std::move(tuple.shape),
              std::string(tuple.dtype),
              {range.bytes, range.offset + start, tuple.values->size()}};
    }
  }
  throw Error(Remedy::exclude,
              "it is not an array as Flax writes one; copy or save the file again");
}

void add_array(const std::string& key, const Array& array, Listing& listing) {
  if (!is_numeric(array.dtype)) return listing.skipped.push_back({key, "not numbers"});
  listing.add(key, [&](Entry& entry) {
    entry.shape = array.shape;
    const std::optional<NarrowType> narrow = parse_narrow_type(array.dtype);
    entry.dtype = narrow ? DType::u8 : parse_dtype(array.dtype);
    if (!entry.dtype) {
      throw Error(Remedy::exclude, "its dtype '{}' is not supported; save it in another type",
                  array.dtype);
    }
    const std::uint64_t size = checked_product(element_count(entry.shape), size_of(*entry.dtype));
    if (size != array.values.size) {
      throw Error("shape {} needs {} bytes, but it has {}; copy or save the file again",
                  to_string(entry.shape), size, array.values.size);
    }
    entry.location = dense_array(array.values, entry.shape, element_of(*entry.dtype));
    if (!narrow) return;
    entry.location = narrow_array(entry.source(), *narrow);
    entry.dtype = DType::f32;
  });
}

}  // namespace numcheck::flax
