#pragma once

#include <span>

#include "src/diff/evidence.hpp"

namespace numcheck {

/// The pairs of a comparison, and how to look at each again.
struct PairedRuns {
  const Run& ref;
  const Run& other;
  /// Its matches may go on beyond the pairs that are judged.
  const Pairing& pairing;
  const JobMaker& jobs;

  /// The run whose order the pairs are in.
  [[nodiscard]] const Run& lead() const { return pairing.lead == Side::ref ? ref : other; }
  [[nodiscard]] const Tensor& tensor_of(std::size_t pair) const {
    return lead().tensors[pairing.matches[pair].on(pairing.lead)];
  }
  [[nodiscard]] CompareJob job_of(std::size_t pair) const {
    const Match& match = pairing.matches[pair];
    return jobs.make(ref.tensors[match.ref], other.tensors[match.other], match.rule);
  }
};

/// Whether both sides have real values, of one shape, that were read.
inline bool has_plain_values(const Pair& pair, const CompareJob& job) {
  return pair.error && !pair.by_statistics && !is_complex(job.ref.dtype) && pair.evidence.count > 0;
}

}  // namespace numcheck
