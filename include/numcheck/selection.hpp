#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// Shell-style matching in which `*` also crosses `/`. Since names hold brackets, `input[0]`
/// matches that very text as well as "input0".
bool glob_matches(const std::string& glob, const std::string& text);

/// Whether `glob` matches the file's own name or its path within the run. Only a glob with a slash
/// is tried on the whole path: `*attn*` must not match all of a dump that is kept in attn_test/.
bool glob_matches(const std::string& glob, const FilePath& file);

/// By its name or by its file.
bool glob_matches(const std::string& glob, const Tensor& tensor);

/// Numbers as typed on the command line: "10-20,25".
class NumberSet {
 public:
  /// Throws Error if `text` is not such a list.
  void add(std::string_view text);
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] bool contains(Label number) const;

 private:
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges_;
};

/// Which tensors of a dump to read. An empty member lets everything through.
struct Selection {
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  NumberSet batches;
  NumberSet ranks;
  /// The globs then drop only unreadable files, and the caller applies them to the rest.
  bool globs_spare_tensors = false;
};

}  // namespace numcheck
