#include "formats/containers/pickle/arrays.hpp"

#include <algorithm>

#include "formats/codecs/text_encodings.hpp"

namespace numcheck::pickle {
namespace {

ByteRange stored(const Node& node) { return node.range ? *node.range : in_memory(node.text); }

void read_type(Value dtype, Array& array) {
  if (dtype.callee() != "numpy.dtype") throw_malformed("an array has no dtype");
  const Value code = dtype.arguments().at(0);
  const std::vector<Value>& state = dtype.node->state.items();
  const bool big_endian = state.size() > 1 && state[1].text() == ">";
  array.structured = state.size() > 3 && !state[3].is_none();
  if (as(code, Node::Kind::global) != nullptr) {
    const std::optional<DType> named = parse_dtype(code.text());
    if (!named) throw Error("its dtype {} is not supported; save it in a wider type", code.text());
    array.type = {NumpyType::Kind::numeric, named, size_of(*named), big_endian};
    return;
  }
  const std::optional<NumpyType> type = parse_numpy_type(code.text());
  if (!type) throw_malformed("an array's dtype is unknown");
  array.type = *type;
  array.type.big_endian = big_endian;
}

}  // namespace

ByteRange bytes_of(Value value, std::optional<std::uint64_t> expected) {
  if (value.callee().ends_with(".bytearray") && !value.arguments().items().empty())
    value = value.arguments().at(0);
  if (const Node* bytes = as(value, Node::Kind::bytes)) return stored(*bytes);
  if (value.callee().ends_with(".bytes") || value.callee().ends_with(".bytearray"))
    return in_memory("");
  const Node* text =
      as(value.callee() == "_codecs.encode" ? value.arguments().at(0) : value, Node::Kind::text);
  if (text == nullptr) throw_malformed("an array has no data");
  const ByteRange range = stored(*text);
  if (!expected) {
    expected = 0;
    for (Cursor cursor(range, "the text"); cursor.remaining() > 0;)
      *expected += (cursor.number<std::uint8_t>() & 0xC0) != 0x80 ? 1 : 0;
  }
  return from_latin1_text(range, std::min(range.size, *expected));
}

bool is_array(Value value) {
  const std::string_view callee = value.callee();
  return callee.starts_with("numpy.") &&
         (callee.ends_with("._reconstruct") || callee.ends_with("._frombuffer") ||
          callee.ends_with("._mareconstruct"));
}

Array read_array(Value value) {
  Array array;
  if (value.callee().ends_with("._frombuffer")) {
    const Value arguments = value.arguments();
    read_type(arguments.at(1), array);
    array.shape = arguments.at(2).shape();
    array.order = arguments.at(3).text() == "F" ? fortran_order(array.shape.size())
                                                : c_order(array.shape.size());
    if (arguments.items().size() > 4 && !arguments.at(4).is_none()) {
      // The shape is then the stored one, and these axes transpose it.
      const Shape axes = arguments.at(4).shape();
      if (!std::ranges::is_permutation(axes, array.order))
        throw_malformed("an array's axes are wrong");
      const Shape stored_shape = array.shape;
      for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        array.shape[axis] = stored_shape[axes[axis]];
        array.order[axes[axis]] = axis;
      }
    }
    array.data = arguments.at(0);
    return array;
  }
  const Value state = value.node->state;
  read_type(state.at(2), array);
  array.shape = state.at(1).shape();
  array.order =
      state.at(3).integer() != 0 ? fortran_order(array.shape.size()) : c_order(array.shape.size());
  array.data = state.at(4);
  return array;
}

std::optional<double> float_of_scalar(Value value) {
  Array array;
  read_type(value.arguments().at(0), array);
  if (array.type.dtype != DType::f32 && array.type.dtype != DType::f64) return std::nullopt;
  Cursor cursor(bytes_of(value.arguments().at(1), array.type.size), "the scalar");
  std::string bytes;
  while (bytes.size() < array.type.size) bytes += cursor.number<char>();
  if (array.type.big_endian) std::ranges::reverse(bytes);
  return array.type.dtype == DType::f32 ? load_little<float>(bytes, 0)
                                        : load_little<double>(bytes, 0);
}

void Array::describe(Entry& entry) const {
  if (structured) throw Error("pickled structured arrays are not read; save it as .npy");
  entry.shape = shape;
  const Element element = type.apply_to(entry);
  const std::uint64_t size = checked_product(element_count(shape), element.size);
  const ByteRange range = bytes_of(data, size);
  if (range.size > size) throw_malformed("an array has more data than its shape");
  entry.location = strided_array(range, shape, dense_strides(shape, order, element.size), element);
}

}  // namespace numcheck::pickle
