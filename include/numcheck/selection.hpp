#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "numcheck/tensor.hpp"
#include "src/base/regex_set.hpp"

namespace numcheck {

/// Shell-style matching in which `*` also crosses `/`. Since names hold brackets, `input[0]`
/// matches that very text as well as "input0".
bool glob_matches(const std::string& glob, std::string_view text);

/// Many globs that are tried at once. Each function gives the positions of those that match, in
/// rising order.
class GlobSet {
 public:
  explicit GlobSet(std::vector<std::string> globs = {});

  [[nodiscard]] bool empty() const { return globs_.empty(); }
  [[nodiscard]] std::vector<int> matching(std::string_view text) const;
  /// By a tensor's name, if it has one, by its file's own name, or by that file's path within the
  /// run. Only a glob with a slash is tried on the whole path: `*attn*` must not match all of a
  /// dump that is kept in attn_test/.
  [[nodiscard]] std::vector<int> matching(Name name, const FilePath& file) const;
  [[nodiscard]] std::vector<int> matching(const Tensor& tensor) const {
    return matching(tensor.name, *tensor.file);
  }
  [[nodiscard]] bool matches(const Tensor& tensor) const { return !matching(tensor).empty(); }

 private:
  std::vector<std::string> globs_;
  /// For each glob, text that every match must hold.
  RegexSet literals_;
};

/// Finds the globs of a set that match nothing, since those are probably mistyped.
class IdleGlobs {
 public:
  explicit IdleGlobs(const std::vector<std::string>& globs) : globs_(globs), used_(globs.size()) {}

  void mark_used(const std::vector<int>& positions) {
    for (const int position : positions) used_[position] = true;
  }
  [[nodiscard]] std::vector<std::string> list() const;

 private:
  const std::vector<std::string>& globs_;
  std::vector<bool> used_;
};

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
