#include "formats/containers/onnx/tensor.hpp"

#include <array>
#include <variant>

#include "formats/codecs/narrow_types.hpp"
#include "formats/store/strided.hpp"
#include "src/base/text.hpp"

namespace numcheck::onnx {
namespace {

using protobuf::Field;
using protobuf::Span;
using protobuf::Wire;

/// The fields of TensorProto in onnx.proto.
enum : std::uint8_t {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
  kLastField = 16,
};

using Type = std::variant<std::monostate, DType, NarrowType>;

constexpr std::uint64_t kString = 8;
/// By their numbers in TensorProto.DataType.
// clang-format off
constexpr std::array<Type, 29> kTypes = {
    Type(), DType::f32, DType::u8, DType::i8, DType::u16, DType::i16, DType::i32, DType::i64,
    Type(), DType::boolean, DType::f16, DType::f64, DType::u32, DType::u64, DType::c64, DType::c128,
    DType::bf16, DType::e4m3fn, DType::e4m3fnuz, DType::e5m2, DType::e5m2fnuz,
    NarrowType::u4, NarrowType::i4, NarrowType::e2m1, NarrowType::e8m0,
    NarrowType::u2, NarrowType::i2, NarrowType::e2m3, NarrowType::e3m2};
// clang-format on

/// Where the values of a type are, if they are not raw.
protobuf::Repeated typed_field(DType type) {
  const auto size = static_cast<std::uint8_t>(size_of(component_of(type)));
  switch (component_of(type)) {
    case DType::f32: return {kFloatData, Wire::fixed32, size};
    case DType::f64: return {kDoubleData, Wire::fixed64, size};
    case DType::i64: return {kInt64Data, Wire::varint, size};
    case DType::u32:
    case DType::u64: return {kUint64Data, Wire::varint, size};
    default: return {kInt32Data, Wire::varint, size};
  }
}

std::uint64_t parse_size(std::string_view text) {
  const std::optional<std::int64_t> number = parse_natural(text);
  if (!number) throw Error("its external data has a bad offset or length; export it again");
  return static_cast<std::uint64_t>(*number);
}

}  // namespace

bool starts_like_tensor(std::string_view head) {
  // Leaves room for the types that ONNX has yet to add.
  constexpr std::uint64_t kHighestType = 63;
  // A file that ends before its type may be one that was cut short.
  const bool may_be_cut = head.empty() || head[0] == '\x08' || head == "\x10";
  bool has_type = false;
  for (std::optional<Field> field; (field = protobuf::parse_field(head));) {
    if (has_type) return field->number <= kLastField && field->number != kDataType;
    // In TensorFlow's TensorProto and SavedModel, the field of this number is a message.
    has_type = field->number == kDataType && field->wire == Wire::varint && field->value > 0 &&
               field->value <= kHighestType;
    if (!has_type && (field->number != kDims || field->span.end > head.size())) return false;
    head.remove_prefix(field->span.end);
  }
  return has_type || may_be_cut;
}

TensorProto::TensorProto(protobuf::Decoder& decoder, Span message)
    : decoder_(decoder), message_(message) {
  while (const std::optional<Field> field = decoder.next(message)) {
    switch (field->number) {
      case kDims: read_dims(*field); break;
      case kDataType: type_ = varint_of(*field); break;
      case kSegment: is_segment_ = true; break;
      case kName: name_ = decoder.text(*field); break;
      case kRawData:
        // Protobuf would keep the last of them alone.
        if (raw_)
          throw Error("it holds several tensors end to end; save each in a file of its own");
        raw_ = contents_of(*field);
        break;
      case kExternalData: read_external_entry(contents_of(*field)); break;
      case kDataLocation: is_external_ = varint_of(*field) == 1; break;
      default: break;
    }
  }
}

void TensorProto::read_dims(const Field& field) {
  for (Span dims = field.wire == Wire::varint ? field.span : contents_of(field); dims.size() > 0;) {
    if (shape_.size() == kMaxRank)
      throw Error("a shape is above the limit of 64 axes; the file is probably corrupt");
    shape_.push_back(decoder_.next_varint(dims));
  }
}

void TensorProto::read_external_entry(Span entry) {
  std::string key, value;
  while (const std::optional<Field> field = decoder_.next(entry))
    (field->number == 1 ? key : value) = decoder_.text(*field);
  if (key == "location") location_ = value;
  if (key == "offset") offset_ = value;
  if (key == "length") length_ = value;
}

void TensorProto::add_to(Listing& listing, std::string key, ExternalData& external) const {
  if (type_ == kString) return listing.skipped.push_back({std::move(key), "strings"});
  listing.add(std::move(key), [&](Entry& entry) { describe(entry, external); });
}

ByteRange TensorProto::external_range(ExternalData& external, std::uint64_t size) const {
  ByteRange range = external.open(location_).from(offset_.empty() ? 0 : parse_size(offset_));
  // As in ONNX Runtime, a length of 0 is none.
  const std::uint64_t length = length_.empty() ? 0 : parse_size(length_);
  if (length != 0) size = length;
  if (size > range.size) throw truncated("its data in " + location_, size, range.size);
  range.size = size;
  return range;
}

void TensorProto::describe(Entry& entry, ExternalData& external) const {
  if (is_segment_) {
    throw Error(
        Remedy::exclude,
        "it is a segment of a tensor or a sequence of them, which is not read; save whole tensors");
  }
  if (type_ == 0) throw Error("it has no type, so it is probably cut short; export it again");
  const Type type = type_ < kTypes.size() ? kTypes[type_] : Type();
  if (std::holds_alternative<std::monostate>(type))
    throw Error(Remedy::exclude, "ONNX type {} is not supported; save it in a wider type", type_);
  const NarrowType* narrow = std::get_if<NarrowType>(&type);
  const DType stored = narrow != nullptr ? DType::u8 : std::get<DType>(type);
  entry.shape = shape_;
  entry.dtype = narrow != nullptr ? DType::f32 : stored;

  const bool is_raw = is_external_ || (raw_ && raw_->size() > 0);
  // In int32_data, 6-bit values alone are not packed.
  const bool is_packed = narrow != nullptr && (is_raw || bits_of(*narrow) != 6);
  const std::uint64_t count = element_count(shape_);
  const std::uint64_t size =
      is_packed ? packed_size(*narrow, count) : checked_product(count, size_of(stored));
  const ByteRange range = is_external_ ? external_range(external, size)
                          : is_raw     ? decoder_.range(*raw_)
                                       : values_of(decoder_, message_, typed_field(stored), size);
  if (range.size != size) {
    throw Error("shape {} needs {} bytes, but it has {}; export it again", to_string(shape_), size,
                range.size);
  }
  if (narrow == nullptr) {
    entry.location = dense_array(range, shape_, element_of(stored));
  } else if (is_packed) {
    entry.location = packed_array(range, shape_, *narrow);
  } else {
    entry.location = narrow_array(range.bytes->array_at(range.offset, shape_, 1), *narrow);
  }
}

}  // namespace numcheck::onnx
