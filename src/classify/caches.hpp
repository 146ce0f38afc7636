#pragma once

// A cache of attention's keys and values, and the tensors that say how full it is.

#include "numcheck/tensor.hpp"

namespace numcheck {

/// By its name. A module's buffer has a weight's role, and may be one too.
bool is_kv_cache(const Tensor& tensor);

/// The slots that this step writes, as transformers' cache_position.
bool is_cache_position(const Tensor& tensor);

/// How many tokens each sequence has in the cache.
bool is_cache_lengths(const Tensor& tensor);

/// It shows that the cache is paged, so that a sequence's slots do not follow each other.
bool is_page_table(const Tensor& tensor);

}  // namespace numcheck
