#include "formats/containers/hdf5/helper/filters.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>

#include <blosc.h>
#include <fmt/format.h>
#include <isa-l/igzip_lib.h>
#include <lz4.h>
#include <zstd.h>
extern "C" {
#include <lzf.h>
}

#include "formats/codecs/shuffle.hpp"

namespace numcheck::hdf5 {
namespace {

using In = std::span<const std::byte>;
using Out = std::span<std::byte>;
using Parameters = std::span<const unsigned>;

constexpr H5Z_filter_t kLzf = 32000;
constexpr H5Z_filter_t kBlosc = 32001;
constexpr H5Z_filter_t kLz4 = 32004;
constexpr H5Z_filter_t kZstd = 32015;
/// HDF5's limit on a chunk.
constexpr std::size_t kLargestChunk = std::numeric_limits<std::uint32_t>::max();

std::size_t decode_deflate(In in, Out out, Parameters /*parameters*/) {
  static const auto state = std::make_unique<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_ZLIB;
  state->next_in = reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(in.data()));
  state->avail_in = static_cast<std::uint32_t>(in.size());
  state->next_out = reinterpret_cast<std::uint8_t*>(out.data());
  state->avail_out = static_cast<std::uint32_t>(std::min(out.size(), kLargestChunk));
  return isal_inflate_stateless(state.get()) == ISAL_DECOMP_OK ? state->total_out : 0;
}

std::size_t decode_shuffle(In in, Out out, Parameters parameters) {
  if (parameters.empty() || parameters[0] == 0 || in.size() > out.size()) return 0;
  unshuffle(in, out.data(), parameters[0]);
  return in.size();
}

std::size_t decode_lzf(In in, Out out, Parameters /*parameters*/) {
  if (in.empty()) return 0;
  return lzf_decompress(in.data(), static_cast<unsigned>(in.size()), out.data(),
                        static_cast<unsigned>(std::min(out.size(), kLargestChunk)));
}

std::size_t decode_zstd(In in, Out out, Parameters /*parameters*/) {
  static const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                            ZSTD_freeDCtx);
  const std::size_t size =
      ZSTD_decompressDCtx(context.get(), out.data(), out.size(), in.data(), in.size());
  return ZSTD_isError(size) != 0 ? 0 : size;
}

std::size_t decode_blosc(In in, Out out, Parameters /*parameters*/) {
  std::size_t size = 0;
  if (blosc_cbuffer_validate(in.data(), in.size(), &size) != 0 || size > out.size()) return 0;
  return std::max(blosc_decompress_ctx(in.data(), out.data(), size, 1), 0);
}

std::uint64_t take_big_endian(In& in, std::size_t size) {
  std::uint64_t number = 0;
  for (const std::byte byte : in.first(size)) number = number << 8 | static_cast<unsigned>(byte);
  in = in.subspan(size);
  return number;
}

/// The total and the block size, then each block's length and bytes. A block that would not
/// shrink is stored as it is.
std::size_t decode_lz4(In in, Out out, Parameters /*parameters*/) {
  if (in.size() < 12) return 0;
  const std::uint64_t total = take_big_endian(in, 8);
  const std::uint64_t block = take_big_endian(in, 4);
  if (total > out.size() || block == 0 || block > LZ4_MAX_INPUT_SIZE) return 0;
  for (std::uint64_t done = 0; done < total; done += block) {
    if (in.size() < 4) return 0;
    const std::uint64_t packed = take_big_endian(in, 4);
    const auto size = static_cast<int>(std::min(block, total - done));
    if (packed > in.size()) return 0;
    if (packed == static_cast<std::uint64_t>(size)) {
      std::ranges::copy(in.first(packed), out.data() + done);
    } else if (LZ4_decompress_safe(reinterpret_cast<const char*>(in.data()),
                                   reinterpret_cast<char*>(out.data() + done),
                                   static_cast<int>(packed), size) != size) {
      return 0;
    }
    in = in.subspan(packed);
  }
  return total;
}

/// A filter is not told the size of its result, so this tries larger buffers until one fits.
template <Decode Decoder>
std::size_t run_as_filter(unsigned flags, std::size_t parameter_count, const unsigned* parameters,
                          std::size_t size, std::size_t* capacity, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  for (std::size_t room = 4 * size + (1 << 20); room <= 4 * kLargestChunk; room *= 4) {
    void* out = H5allocate_memory(room, false);
    if (out == nullptr) return 0;
    const std::size_t decoded =
        Decoder({static_cast<const std::byte*>(*buffer), size},
                {static_cast<std::byte*>(out), room}, {parameters, parameter_count});
    H5free_memory(decoded > 0 ? *buffer : out);
    if (decoded > 0) {
      *buffer = out;
      *capacity = room;
      return decoded;
    }
  }
  return 0;
}

template <Decode Decoder>
void register_filter(H5Z_filter_t id) {
  const H5Z_class2_t filter = {H5Z_CLASS_T_VERS, id,      0,       1,
                               filter_name(id),  nullptr, nullptr, run_as_filter<Decoder>};
  H5Zregister(&filter);
}

}  // namespace

Decode decoder_for(H5Z_filter_t filter) {
  switch (filter) {
    case H5Z_FILTER_DEFLATE: return decode_deflate;
    case H5Z_FILTER_SHUFFLE: return decode_shuffle;
    case kLzf: return decode_lzf;
    case kBlosc: return decode_blosc;
    case kLz4: return decode_lz4;
    case kZstd: return decode_zstd;
    default: return nullptr;
  }
}

void register_filters() {
  register_filter<decode_lzf>(kLzf);
  register_filter<decode_blosc>(kBlosc);
  register_filter<decode_lz4>(kLz4);
  register_filter<decode_zstd>(kZstd);
}

const char* filter_name(H5Z_filter_t filter) {
  switch (filter) {
    case H5Z_FILTER_SZIP: return "szip";
    case 307: return "bzip2";
    case kLzf: return "lzf";
    case kBlosc: return "blosc";
    case kLz4: return "lz4";
    case 32008: return "bitshuffle";
    case 32013: return "zfp";
    case kZstd: return "zstd";
    case 32026: return "blosc2";
    default: return "";
  }
}

}  // namespace numcheck::hdf5
