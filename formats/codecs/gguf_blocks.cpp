// In each block, d is the f16 step and m the f16 minimum or its step.

#include "formats/codecs/gguf_blocks.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "formats/codecs/gguf_code_books.hpp"
#include "formats/store/file.hpp"
#include "src/base/buffer.hpp"

namespace numcheck::gguf {
namespace {

using Block = const std::uint8_t*;

float half(Block at) { return static_cast<float>(decode_float(DType::f16, at[0] | at[1] << 8U)); }
float real(int number) { return static_cast<float>(number); }
int signed_byte(std::uint8_t byte) { return static_cast<std::int8_t>(byte); }

void q8_0(Block block, float* out) {
  const float d = half(block);
  for (int i = 0; i < 32; ++i) out[i] = d * real(signed_byte(block[2 + i]));
}

/// Q4_0, Q4_1, Q5_0 and Q5_1: d, then m if there is one, then any fifth bits, then the nibbles.
template <int Bits, bool HasMinimum>
void nibbles(Block block, float* out) {
  const float d = half(block);
  const float m = HasMinimum ? half(block + 2) : 0;
  const Block high = block + (HasMinimum ? 4 : 2);
  const Block low = high + (Bits == 5 ? 4 : 0);
  for (int i = 0; i < 32; ++i) {
    int q = low[i % 16] >> (i / 16 * 4) & 15;
    if (Bits == 5) q |= (high[i / 8] >> (i % 8) & 1) << 4;
    out[i] = HasMinimum ? d * real(q) + m : d * real(q - (1 << (Bits - 1)));
  }
}

/// Two bits of value `i`, from 64 bytes in which each run of 32 holds four runs of values.
int two_bits(Block bytes, int i) { return bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3; }

void q2_k(Block block, float* out) {
  const float d = half(block + 80);
  const float m = half(block + 82);
  for (int i = 0; i < 256; ++i) {
    out[i] =
        d * real(block[i / 16] & 15) * real(two_bits(block + 16, i)) - m * real(block[i / 16] >> 4);
  }
}

void q3_k(Block block, float* out) {
  const float d = half(block + 108);
  const Block scales = block + 96;
  for (int i = 0; i < 256; ++i) {
    const int j = i / 16;
    const int scale = (scales[j % 8] >> (j / 8 * 4) & 15) | (scales[8 + j % 4] >> (j / 4 * 2) & 3)
                                                                << 4;
    const bool high = (block[i % 32] >> (i / 32) & 1) != 0;
    out[i] = d * real(scale - 32) * real(two_bits(block + 32, i) - (high ? 0 : 4));
  }
}

/// Q4_K and Q5_K: d, m, eight 6-bit scales and minimums, any fifth bits, then the nibbles.
template <int Bits>
void scaled_nibbles(Block block, float* out) {
  const float d = half(block);
  const float m = half(block + 2);
  const Block s = block + 4;
  const Block low = block + (Bits == 5 ? 48 : 16);
  for (int j = 0; j < 8; ++j) {
    const float step = d * real(j < 4 ? s[j] & 63 : (s[j + 4] & 15) | (s[j - 4] >> 6) << 4);
    const float least = m * real(j < 4 ? s[j + 4] & 63 : s[j + 4] >> 4 | (s[j] >> 6) << 4);
    for (int k = 0; k < 32; ++k) {
      int q = low[j / 2 * 32 + k] >> (j % 2 * 4) & 15;
      if (Bits == 5) q |= (block[16 + k] >> j & 1) << 4;
      out[32 * j + k] = step * real(q) - least;
    }
  }
}

void q6_k(Block block, float* out) {
  const float d = half(block + 208);
  for (int i = 0; i < 256; ++i) {
    const int low = block[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15;
    out[i] = d * real(signed_byte(block[192 + i / 16])) *
             real((low | two_bits(block + 128, i) << 4) - 32);
  }
}

int word(Block at) { return at[0] | at[1] << 8; }
std::uint32_t double_word(Block at) {
  return static_cast<std::uint32_t>(word(at)) | static_cast<std::uint32_t>(word(at + 2)) << 16;
}
/// Nibble `i`, where each byte holds two neighbours.
int nibble(Block bytes, int i) { return bytes[i / 2] >> (i % 2 * 4) & 15; }

using Levels = std::array<float, 16>;
/// The values of fp4, doubled.
constexpr Levels kFp4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
constexpr Levels kIq4 = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

/// The low nibbles of `count` bytes, and then their high ones.
void look_up(Block bytes, int count, float step, const Levels& levels, float* out) {
  for (int i = 0; i < count; ++i) {
    out[i] = step * levels[bytes[i] & 15U];
    out[count + i] = step * levels[bytes[i] >> 4U];
  }
}

/// As in ggml, a scale of 255 is no NaN but 2^128, which makes most of its values Inf.
void mxfp4(Block block, float* out) {
  look_up(block + 1, 16, std::ldexp(1.0F, block[0] - 128), kFp4, out);
}

void nvfp4(Block block, float* out) {
  for (std::size_t j = 0; j < 4; ++j) {
    // An e4m3 without its sign. ggml reads its NaN as 0.
    const int exponent = block[j] >> 3 & 15;
    const int mantissa = (block[j] & 7) + (exponent > 0 ? 8 : 0);
    const float step =
        block[j] == 0x7F ? 0 : std::ldexp(real(mantissa), std::max(exponent, 1) - 11);
    look_up(block + 4 + 8 * j, 8, step, kFp4, out + 16 * j);
  }
}

void iq4_nl(Block block, float* out) { look_up(block + 2, 16, half(block), kIq4, out); }

void iq4_xs(Block block, float* out) {
  const float d = half(block);
  for (int j = 0; j < 8; ++j, out += 32) {
    const int scale = nibble(block + 4, j) | (word(block + 2) >> (2 * j) & 3) << 4;
    look_up(&block[8 + 16 * j], 16, d * real(scale - 32), kIq4, out);
  }
}

/// Five base-3 digits to a byte, but four in the last bytes, as a fraction of 256.
void tq1_0(Block block, float* out) {
  constexpr std::array<std::pair<int, int>, 3> kBytesAndDigits = {{{32, 5}, {16, 5}, {4, 4}}};
  const float d = half(block + 52);
  for (const auto& [bytes, digits] : kBytesAndDigits) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      for (int i = 0; i < bytes; ++i) *out++ = d * real(((block[i] * power & 255) * 3 >> 8) - 1);
    }
    block += bytes;
  }
}

void tq2_0(Block block, float* out) {
  const float d = half(block + 64);
  for (int i = 0; i < 256; ++i) out[i] = d * real(two_bits(block, i) - 1);
}

/// Run `index` of a code book, negated where `signs` has a bit.
template <std::size_t Length>
void signed_run(const std::vector<float>& book, int index, int signs, float step, float* out) {
  const float* run = book.data() + static_cast<std::size_t>(index) * Length;
  for (std::size_t k = 0; k < Length; ++k)
    out[k] = step * ((signs >> k & 1) != 0 ? -run[k] : run[k]);
}

/// Seven signs are stored, and the eighth makes their number even.
int eight_signs(std::uint32_t bits) {
  return static_cast<int>(bits & 127) | std::popcount(bits & 127) % 2 << 7;
}

float iq2_step(float d, int scale) { return d * (0.5F + real(scale)) * 0.25F; }

void iq2_xxs(Block block, float* out) {
  const float d = half(block);
  const std::vector<float>& book = code_books().iq2_xxs;
  for (int i = 0; i < 32; ++i, out += 8) {
    const Block group = &block[2 + i / 4 * 8];
    signed_run<8>(book, group[i % 4], eight_signs(double_word(group + 4) >> (i % 4 * 7)),
                  iq2_step(d, group[7] >> 4), out);
  }
}

void iq2_xs(Block block, float* out) {
  const float d = half(block);
  const std::vector<float>& book = code_books().iq2_xs;
  for (int i = 0; i < 32; ++i, out += 8) {
    const int q = word(&block[2 + 2 * i]);
    signed_run<8>(book, q & 511, eight_signs(static_cast<std::uint32_t>(q) >> 9),
                  iq2_step(d, nibble(block + 66, i / 2)), out);
  }
}

void iq2_s(Block block, float* out) {
  const float d = half(block);
  const std::vector<float>& book = code_books().iq2_s;
  for (int i = 0; i < 32; ++i, out += 8) {
    const int index = block[2 + i] | (block[66 + i / 4] >> (i % 4 * 2) & 3) << 8;
    signed_run<8>(book, index, block[34 + i], iq2_step(d, nibble(block + 74, i / 2)), out);
  }
}

void iq3_xxs(Block block, float* out) {
  const float d = half(block);
  const std::vector<float>& book = code_books().iq3_xxs;
  for (int i = 0; i < 64; ++i, out += 4) {
    const Block group = &block[66 + i / 8 * 4];
    const int signs = eight_signs(double_word(group) >> (i / 2 % 4 * 7));
    signed_run<4>(book, block[2 + i], signs >> (i % 2 * 4), d * (0.5F + real(group[3] >> 4)) * 0.5F,
                  out);
  }
}

void iq3_s(Block block, float* out) {
  const float d = half(block);
  const std::vector<float>& book = code_books().iq3_s;
  for (int i = 0; i < 64; ++i, out += 4) {
    const int index = block[2 + i] | (block[66 + i / 8] >> (i % 8) & 1) << 8;
    signed_run<4>(book, index, nibble(block + 74, i), d * real(1 + 2 * nibble(block + 106, i / 8)),
                  out);
  }
}

/// Run `index` of IQ1's code book, moved up or down by an eighth.
void shifted_run(int index, bool down, float step, float* out) {
  const float* run = code_books().iq1.data() + static_cast<std::size_t>(index) * 8;
  for (int k = 0; k < 8; ++k) out[k] = step * (run[k] + (down ? -0.125F : 0.125F));
}

void iq1_s(Block block, float* out) {
  const float d = half(block);
  for (int i = 0; i < 32; ++i, out += 8) {
    const int high = word(&block[34 + i / 4 * 2]);
    shifted_run(block[2 + i] | (high >> (i % 4 * 3) & 7) << 8, high >> 15 != 0,
                d * real(2 * (high >> 12 & 7) + 1), out);
  }
}

void iq1_m(Block block, float* out) {
  const Block scales = block + 48;
  // d lies in the top nibbles of the four words of scales.
  const std::array<std::uint8_t, 2> bits = {
      static_cast<std::uint8_t>(scales[1] >> 4 | (scales[3] & 0xF0)),
      static_cast<std::uint8_t>(scales[5] >> 4 | (scales[7] & 0xF0))};
  const float d = half(bits.data());
  for (int i = 0; i < 32; ++i, out += 8) {
    const int high = nibble(block + 32, i);
    const int scale = word(&block[48 + i / 8 * 2]) >> (i / 2 % 4 * 3) & 7;
    shifted_run(block[i] | (high & 7) << 8, high >> 3 != 0, d * real(2 * scale + 1), out);
  }
}

constexpr std::array<BlockType, 26> kBlockTypes = {{{2, "Q4_0", 32, 18, nibbles<4, false>},
                                                    {3, "Q4_1", 32, 20, nibbles<4, true>},
                                                    {6, "Q5_0", 32, 22, nibbles<5, false>},
                                                    {7, "Q5_1", 32, 24, nibbles<5, true>},
                                                    {8, "Q8_0", 32, 34, q8_0},
                                                    {10, "Q2_K", 256, 84, q2_k},
                                                    {11, "Q3_K", 256, 110, q3_k},
                                                    {12, "Q4_K", 256, 144, scaled_nibbles<4>},
                                                    {13, "Q5_K", 256, 176, scaled_nibbles<5>},
                                                    {14, "Q6_K", 256, 210, q6_k},

                                                    {16, "IQ2_XXS", 256, 66, iq2_xxs},
                                                    {17, "IQ2_XS", 256, 74, iq2_xs},
                                                    {18, "IQ3_XXS", 256, 98, iq3_xxs},
                                                    {19, "IQ1_S", 256, 50, iq1_s},
                                                    {20, "IQ4_NL", 32, 18, iq4_nl},
                                                    {21, "IQ3_S", 256, 110, iq3_s},
                                                    {22, "IQ2_S", 256, 82, iq2_s},
                                                    {23, "IQ4_XS", 256, 136, iq4_xs},
                                                    {29, "IQ1_M", 256, 56, iq1_m},
                                                    {34, "TQ1_0", 256, 54, tq1_0},
                                                    {35, "TQ2_0", 256, 66, tq2_0},
                                                    {39, "MXFP4", 32, 17, mxfp4},
                                                    {40, "NVFP4", 64, 36, nvfp4},
                                                    {9, "Q8_1"},
                                                    {15, "Q8_K"},
                                                    {41, "Q1_0"}}};

class Decoded final : public Source {
 public:
  Decoded(ByteRange range, Shape shape, const BlockType& type)
      : range_(std::move(range)), shape_(std::move(shape)), type_(type) {}

  [[nodiscard]] Storage storage() const override { return {.order = c_order(shape_.size())}; }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Decoder>(*this);
  }

 private:
  class Decoder final : public Reader {
   public:
    explicit Decoder(const Decoded& source)
        : source_(source), stream_(source.range_.bytes->open()) {}

    void read(const Box& box, UseBytes use) override {
      std::byte* values = buffer_.reserve(element_count(box.extent) * sizeof(float));
      for_each_run(box, source_.shape_,
                   [&](std::uint64_t from, std::uint64_t to, std::uint64_t count) {
                     decode(from, count, values + to * sizeof(float));
                   });
      use(values);
    }

   private:
    void decode(std::uint64_t start, std::uint64_t count, std::byte* into) {
      const BlockType& type = source_.type_;
      const std::uint64_t first = start / type.values;
      const std::uint64_t blocks = (start + count - 1) / type.values - first + 1;
      stream_->view(source_.range_.offset + first * type.bytes, blocks * type.bytes,
                    [&](const std::byte* bytes) {
                      std::array<float, 256> block{};
                      for (std::uint64_t done = 0, skip = start % type.values; done < count;
                           skip = 0, bytes += type.bytes) {
                        type.decode(reinterpret_cast<Block>(bytes), block.data());
                        const std::uint64_t size = std::min(type.values - skip, count - done);
                        std::memcpy(into + done * sizeof(float), block.data() + skip,
                                    size * sizeof(float));
                        done += size;
                      }
                    });
    }

    const Decoded& source_;
    std::unique_ptr<ByteStream> stream_;
    Buffer buffer_;
  };

  ByteRange range_;
  Shape shape_;
  const BlockType& type_;
};

}  // namespace

const BlockType* find_block_type(std::uint32_t id) {
  const auto* found = std::ranges::find(kBlockTypes, id, &BlockType::id);
  return found == kBlockTypes.end() ? nullptr : found;
}

std::shared_ptr<const Source> decoded_source(const ByteRange& range, const Shape& shape,
                                             const BlockType& type) {
  if (shape.empty() || shape.back() % type.values != 0) {
    throw Error("its rows are not whole blocks of {}; copy or convert the file again", type.name);
  }
  const std::uint64_t needed = checked_product(element_count(shape) / type.values, type.bytes);
  if (needed > range.size) throw truncated("shape " + to_string(shape), needed, range.size);
  return std::make_shared<const Decoded>(range, shape, type);
}

}  // namespace numcheck::gguf
