#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace numcheck {

/// A fixed `Size` lets the compiler vectorise; 0 takes `size`.
template <std::size_t Size>
void interleave_bytes(const std::byte* __restrict in, std::byte* __restrict out, std::size_t count,
                      std::size_t size) {
  const std::size_t width = Size != 0 ? Size : size;
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t byte = 0; byte < width; ++byte) out[i * width + byte] = in[byte * count + i];
  }
}

/// Undoes the filter that stores the first bytes of all elements, then the second, and so on.
inline void unshuffle(std::span<const std::byte> in, std::byte* out, std::size_t size) {
  const std::size_t count = in.size() / size;
  switch (size) {
    case 2: interleave_bytes<2>(in.data(), out, count, size); break;
    case 4: interleave_bytes<4>(in.data(), out, count, size); break;
    case 8: interleave_bytes<8>(in.data(), out, count, size); break;
    default: interleave_bytes<0>(in.data(), out, count, size);
  }
  std::ranges::copy(in.subspan(count * size), out + count * size);
}

}  // namespace numcheck
