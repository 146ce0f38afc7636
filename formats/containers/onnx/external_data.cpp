#include "formats/containers/onnx/external_data.hpp"

#include <filesystem>

#include "src/base/text.hpp"

namespace numcheck::onnx {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_outside() {
  throw Error(
      "it lies outside the model's folder, and is not read; save the model again with its data "
      "beside it");
}

fs::path real_path(const fs::path& path) {
  std::error_code failure;
  fs::path real = fs::canonical(path, failure);
  if (failure == std::errc::no_such_file_or_directory)
    throw Error("it is missing; copy it together with the model");
  if (failure) throw Error(explain_errno(failure.value()));
  return real;
}

bool leads_up(const fs::path& relative) { return relative.empty() || *relative.begin() == ".."; }

}  // namespace

const ByteRange& ExternalData::open(const std::string& location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  try {
    return files_.emplace(location, open_new(location)).first->second;
  } catch (const Error& failure) {
    throw Error(failure.message().at(fmt::format("its external data '{}'", location)));
  }
}

ByteRange ExternalData::open_new(const std::string& location) {
  if (location.starts_with('/') || contains(location, {"\0", 1}) ||
      leads_up(fs::path(location).lexically_normal())) {
    throw_outside();
  }
  const fs::path folder = real_path(fs::path(model_path_).parent_path() / ".");
  const fs::path real = real_path(folder / location);
  // In a Hugging Face cache, the model and its data are both links into one other folder.
  if (leads_up(real.lexically_relative(folder)) &&
      real.parent_path() != real_path(model_path_).parent_path()) {
    throw_outside();
  }
  struct stat status = {};
  if (stat(real.c_str(), &status) != 0) throw Error(explain_errno(errno));
  if (!S_ISREG(status.st_mode)) throw Error("it is not a file; copy it together with the model");
  const auto size = static_cast<std::uint64_t>(status.st_size);
  listing_.data_files[{status.st_dev, status.st_ino}] = size;
  return {file_bytes(std::make_shared<const FilePath>(FilePath{real, location})), 0, size};
}

}  // namespace numcheck::onnx
