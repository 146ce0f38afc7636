// In each block, d is the f16 step and m the f16 minimum or its step.

#include "formats/codecs/gguf_blocks.hpp"

#include <algorithm>
#include <array>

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

constexpr std::array<BlockType, 24> kBlockTypes = {{{2, "Q4_0", 32, 18, nibbles<4, false>},
                                                    {3, "Q4_1", 32, 20, nibbles<4, true>},
                                                    {6, "Q5_0", 32, 22, nibbles<5, false>},
                                                    {7, "Q5_1", 32, 24, nibbles<5, true>},
                                                    {8, "Q8_0", 32, 34, q8_0},
                                                    {10, "Q2_K", 256, 84, q2_k},
                                                    {11, "Q3_K", 256, 110, q3_k},
                                                    {12, "Q4_K", 256, 144, scaled_nibbles<4>},
                                                    {13, "Q5_K", 256, 176, scaled_nibbles<5>},
                                                    {14, "Q6_K", 256, 210, q6_k},
                                                    {9, "Q8_1"},
                                                    {15, "Q8_K"},
                                                    {16, "IQ2_XXS"},
                                                    {17, "IQ2_XS"},
                                                    {18, "IQ3_XXS"},
                                                    {19, "IQ1_S"},
                                                    {20, "IQ4_NL"},
                                                    {21, "IQ3_S"},
                                                    {22, "IQ2_S"},
                                                    {23, "IQ4_XS"},
                                                    {29, "IQ1_M"},
                                                    {34, "TQ1_0"},
                                                    {35, "TQ2_0"},
                                                    {39, "MXFP4"}}};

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
