#include "formats/containers/hdf5/helper/fields.hpp"

#include <array>

#include "src/base/text.hpp"

namespace numcheck::hdf5 {
namespace {

Field other(Field::Kind kind, Message reason) { return {kind, std::move(reason)}; }

Field stored_as(hid_t type, DType dtype, bool big_endian) {
  return {.dtype = dtype,
          .element = element_of(dtype, big_endian),
          .memory_type = Handle(H5Tcopy(type))};
}

Field converted_to(hid_t native, DType dtype) {
  Field field = stored_as(native, dtype, false);
  field.as_stored = false;
  return field;
}

bool is_big_endian(hid_t type) { return H5Tget_order(type) == H5T_ORDER_BE; }

bool fills_its_bytes(hid_t type) {
  return H5Tget_precision(type) == 8 * H5Tget_size(type) && H5Tget_order(type) != H5T_ORDER_VAX;
}

std::string member_name(hid_t type, unsigned member) {
  char* name = H5Tget_member_name(type, member);
  if (name == nullptr) throw_failure();
  std::string copy = name;
  H5free_memory(name);
  return copy;
}

/// Floats are told apart by their fields, never their size. They are then read as stored, since
/// libhdf5's own conversion turns the largest fp8 values into Inf and NaN.
std::optional<DType> float_type(hid_t type) {
  if (H5Tget_class(type) != H5T_FLOAT || !fills_its_bytes(type)) return std::nullopt;
  std::size_t sign = 0;
  std::size_t exponent = 0;
  std::size_t exponent_bits = 0;
  std::size_t mantissa = 0;
  std::size_t mantissa_bits = 0;
  check(H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits));
  for (const DType candidate : kFloatTypes) {
    const FloatFormat format = float_format(candidate);
    if (H5Tget_size(type) == size_of(candidate) && mantissa == 0 && exponent == mantissa_bits &&
        std::cmp_equal(exponent_bits, format.exponent_bits) &&
        std::cmp_equal(mantissa_bits, format.mantissa_bits) &&
        std::cmp_equal(H5Tget_ebias(type), format.bias)) {
      return candidate;
    }
  }
  return std::nullopt;
}

Field float_field(hid_t type) {
  if (const auto dtype = float_type(type)) return stored_as(type, *dtype, is_big_endian(type));
  if (H5Tget_size(type) <= 8) return converted_to(H5T_NATIVE_DOUBLE, DType::f64);
  return other(Field::Kind::unsupported,
               "floats wider than 64 bits are not supported; save it as float64");
}

Field integer_field(hid_t type) {
  const bool is_signed = H5Tget_class(type) == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_2;
  const auto dtype = integer_type(is_signed, H5Tget_size(type));
  if (dtype && fills_its_bytes(type)) return stored_as(type, *dtype, is_big_endian(type));
  if (H5Tget_size(type) > 8 || H5Tget_class(type) != H5T_INTEGER) {
    return other(Field::Kind::not_numeric, "bit fields or integers wider than 64 bits");
  }
  return is_signed ? converted_to(H5T_NATIVE_INT64, DType::i64)
                   : converted_to(H5T_NATIVE_UINT64, DType::u64);
}

Field enum_field(hid_t type) {
  Field field = integer_field(Handle(H5Tget_super(type)));
  if (field.kind != Field::Kind::tensor || !field.as_stored) return field;
  field.memory_type = Handle(H5Tcopy(type));
  const bool is_bool = field.element.size == 1 && H5Tget_nmembers(type) == 2 &&
                       member_name(type, 0) == "FALSE" && member_name(type, 1) == "TRUE";
  if (is_bool) field.dtype = DType::boolean;
  return field;
}

Field opaque_field(hid_t type) {
  const std::size_t size = H5Tget_size(type);
  if (size > 2) return other(Field::Kind::not_numeric, "opaque bytes, not numbers");
  return {.element = {static_cast<std::uint8_t>(size), 0}, .memory_type = Handle(H5Tcopy(type))};
}

std::optional<Field> complex_field(hid_t type, hid_t part) {
  const std::optional<DType> dtype = float_type(part);
  if ((dtype != DType::f32 && dtype != DType::f64) || H5Tget_size(type) != 2 * size_of(*dtype)) {
    return std::nullopt;
  }
  return stored_as(type, dtype == DType::f32 ? DType::c64 : DType::c128, is_big_endian(part));
}

/// h5py stores a complex number as a compound of "r" and "i".
std::optional<Field> complex_compound(hid_t type) {
  if (H5Tget_nmembers(type) != 2 || member_name(type, 0) != "r" || member_name(type, 1) != "i" ||
      H5Tget_member_offset(type, 0) != 0) {
    return std::nullopt;
  }
  const Handle real(H5Tget_member_type(type, 0));
  if (H5Tequal(real, Handle(H5Tget_member_type(type, 1))) <= 0) return std::nullopt;
  return complex_field(type, real);
}

Field leaf_field(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_BITFIELD: return integer_field(type);
    case H5T_FLOAT: return float_field(type);
    case H5T_ENUM: return enum_field(type);
    case H5T_OPAQUE: return opaque_field(type);
    case H5T_STRING: return other(Field::Kind::not_numeric, "text, not numbers");
    case H5T_REFERENCE:
    case H5T_TIME: return other(Field::Kind::not_numeric, "references or times, not numbers");
    case H5T_VLEN:
      if (H5Tdetect_class(type, H5T_FLOAT) <= 0) {
        return other(Field::Kind::not_numeric, "variable-length lists without floats");
      }
      return other(Field::Kind::unsupported,
                   {"variable-length lists of floats are not read; save it as a plain dataset",
                    Remedy::exclude});
#if H5_VERS_MAJOR >= 2
    case H5T_COMPLEX:
      if (auto field = complex_field(type, Handle(H5Tget_super(type)))) return std::move(*field);
      [[fallthrough]];
#endif
    default:
      return other(Field::Kind::unsupported, "its HDF5 type is not supported; save it as float32");
  }
}

std::vector<Field> array_fields(hid_t type) {
  std::array<hsize_t, H5S_MAX_RANK> extents = {};
  const int rank = check(H5Tget_array_dims2(type, extents.data()));
  std::vector<Field> fields = fields_of(Handle(H5Tget_super(type)));
  for (Field& field : fields) {
    if (field.kind != Field::Kind::tensor) continue;
    field.inner_shape.insert(field.inner_shape.begin(), extents.begin(), extents.begin() + rank);
    field.memory_type = Handle(H5Tarray_create2(field.memory_type, rank, extents.data()));
  }
  return fields;
}

std::vector<Field> compound_fields(hid_t type) {
  std::vector<Field> fields;
  for (int member = 0; member < check(H5Tget_nmembers(type)); ++member) {
    const std::string name = member_name(type, member);
    for (Field& field : fields_of(Handle(H5Tget_member_type(type, member)))) {
      field.name = "." + name + field.name;
      if (field.kind == Field::Kind::tensor) {
        Handle compound(H5Tcreate(H5T_COMPOUND, H5Tget_size(field.memory_type)));
        check(H5Tinsert(compound, name.c_str(), 0, field.memory_type));
        field.memory_type = std::move(compound);
        field.as_stored = false;
      }
      fields.push_back(std::move(field));
    }
  }
  return fields;
}

}  // namespace

std::vector<Field> fields_of(hid_t type) {
  if (H5Tget_class(type) == H5T_ARRAY) return array_fields(type);
  std::optional<Field> field =
      H5Tget_class(type) == H5T_COMPOUND ? complex_compound(type) : leaf_field(type);
  if (!field) return compound_fields(type);
  std::vector<Field> fields;
  fields.push_back(std::move(*field));
  return fields;
}

}  // namespace numcheck::hdf5
