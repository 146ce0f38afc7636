#pragma once

#include <map>
#include <string>

#include "formats/containers/container.hpp"

namespace numcheck::onnx {

/// The files that hold a model's larger tensors.
class ExternalData {
 public:
  ExternalData(std::string model_path, Listing& listing)
      : model_path_(std::move(model_path)), listing_(listing) {}

  /// All of the file that the model names so. Throws Error if it lies outside the model's folder.
  const ByteRange& open(const std::string& location);

 private:
  ByteRange open_new(const std::string& location);

  std::string model_path_;
  Listing& listing_;
  std::map<std::string, ByteRange> files_;
};

}  // namespace numcheck::onnx
