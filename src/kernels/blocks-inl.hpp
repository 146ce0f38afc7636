// Walking a block of values a vector at a time.
#if defined(NUMCHECK_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMCHECK_BLOCKS_INL
#undef NUMCHECK_BLOCKS_INL
#else
#define NUMCHECK_BLOCKS_INL
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

/// Small enough to be in a near cache if it needs a second look.
inline constexpr std::size_t kBlockBytes = 32768;

/// The hardware's own prefetching stops at the end of each page.
HWY_INLINE void prefetch_ahead(const std::byte* at) {
  constexpr std::uintptr_t kDistance = 2048;
  const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(at) + kDistance;
  __builtin_prefetch(reinterpret_cast<const void*>(ahead));  // NOLINT(performance-no-int-to-ptr)
}

/// The last values of a block followed by zeros, since a mapped file cannot be read past its end.
template <std::size_t Capacity>
class PaddedTail {
 public:
  PaddedTail(const std::byte* values, std::size_t bytes) { std::memcpy(bytes_, values, bytes); }
  [[nodiscard]] const std::byte* data() const { return bytes_; }

 private:
  std::byte bytes_[Capacity] = {};
};

}  // namespace numcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
