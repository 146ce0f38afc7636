#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "numcheck/run.hpp"
#include "numcheck/selection.hpp"

namespace numcheck {

/// How to read files that do not describe themselves.
struct RawOptions {
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  std::uint64_t offset = 0;
  std::endian endian = std::endian::little;
};

/// May read a tensor, and give it its statistics.
using WhileOpen = std::function<void(Tensor&)>;

struct OpenOptions {
  RawOptions raw;
  std::string pattern;
  std::optional<Order> order;
  Selection selection;
  /// A binary file of an unknown kind is an error, and not only if it is named.
  bool strict = false;
  int threads = 1;
  /// Called from any thread on the tensors of small files, for which a second opening would cost
  /// more than the reading.
  WhileOpen while_open;
};

/// Finds, names and orders the tensors under `paths`. Trouble with a file becomes an entry of
/// Run::errors or a tensor's own error; only unusable options throw Error.
Run open_run(const std::vector<std::string>& paths, const OpenOptions& options);

/// The same, for files that may have changed since this process last read them.
Run reopen_run(const std::vector<std::string>& paths, const OpenOptions& options);

/// A run for each path. A pattern or an order need fit only one of them.
std::vector<Run> open_runs(const std::vector<std::string>& paths, const OpenOptions& options);

/// The containers and filters that this build reads.
std::vector<std::string> describe_formats();

}  // namespace numcheck
