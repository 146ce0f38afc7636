#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/codecs/protobuf.hpp"
#include "formats/containers/container.hpp"
#include "formats/containers/onnx/external_data.hpp"

namespace numcheck::onnx {

/// Whether a file that starts so is a TensorProto of ONNX, or the start of one.
bool starts_like_tensor(std::string_view head);

/// A TensorProto, less its values.
class TensorProto {
 public:
  /// Throws Error if the message is corrupt.
  TensorProto(protobuf::Decoder& decoder, protobuf::Span message);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Lists it as an entry, or as skipped if it holds strings.
  void add_to(Listing& listing, std::string key, ExternalData& external) const;

 private:
  void read_dims(const protobuf::Field& field);
  void read_external_entry(protobuf::Span entry);
  void describe(Entry& entry, ExternalData& external) const;
  ByteRange external_range(ExternalData& external, std::uint64_t size) const;

  protobuf::Decoder& decoder_;
  protobuf::Span message_;
  std::string name_;
  Shape shape_;
  std::uint64_t type_ = 0;
  std::optional<protobuf::Span> raw_;
  bool is_segment_ = false;
  bool is_external_ = false;
  std::string location_, offset_, length_;
};

}  // namespace numcheck::onnx
