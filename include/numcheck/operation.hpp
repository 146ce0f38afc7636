#pragma once

#include <unordered_map>

#include "numcheck/identity.hpp"

namespace numcheck {

/// A line of a program, as a dump quotes it. Its file is never opened.
struct SourceLine {
  Name file;
  Label line;
  Name text;

  explicit operator bool() const { return !file.empty(); }
  bool operator==(const SourceLine&) const = default;
};

/// What a dump says of the operator that made a tensor. Any part may be missing.
struct Operation {
  Name op;
  /// The user's own line, and the line in the library that it called.
  SourceLine source, library_source;
  Name why;
  /// What the bad value did in the end, as in "loss is NaN in step 3".
  Name harm;
  /// Its place in the chain of operators that did the harm, from 0.
  Label link;
  /// The bad value came from another rank, through a collective.
  bool received = false;

  [[nodiscard]] bool starts_chain() const { return link == Label(0); }
  bool operator==(const Operation&) const = default;
};

/// Few tensors have one, so it is kept apart from their records.
using Operations = std::unordered_map<TensorId, Operation, KeyHash>;

}  // namespace numcheck
