#pragma once

// The code books of GGUF's IQ1, IQ2 and IQ3 types: the runs of 8 or 4 values that a block may name.

#include <vector>

namespace numcheck::gguf {

/// Each holds its runs end to end.
struct CodeBooks {
  std::vector<float> iq1, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s;
};

const CodeBooks& code_books();

}  // namespace numcheck::gguf
