#pragma once

#include <optional>
#include <string_view>

#include "formats/containers/container.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// What a name such as x.f16 or x_bf16_2x768.bin says about a file.
struct NameHints {
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  /// The type is the extension, or stands with a shape, so it is no mere word as in gemm_int8.bin.
  bool explicit_dtype = false;
};

NameHints hints_in_name(std::string_view path);

/// `name` less the dtype and shape at its end.
std::string_view strip_hints(std::string_view name);

/// Describes headerless values. Without a shape they run to the end of the file. With one they
/// must fill it, unless `may_share_file`.
void describe_raw(const ByteRange& file, const RawOptions& raw, bool may_share_file, Entry& entry);

}  // namespace numcheck
