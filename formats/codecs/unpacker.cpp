#include "formats/codecs/unpacker.hpp"

#include <algorithm>
#include <array>
#include <span>

#include <bzlib.h>
#include <isa-l/igzip_lib.h>
#include <lz4frame.h>
#include <lzma.h>
#include <zstd.h>

#include "numcheck/error.hpp"

namespace numcheck {

/// Decodes one frame.
class Decoder {
 public:
  struct Progress {
    std::size_t consumed = 0;
    std::size_t produced = 0;
    bool is_valid = true;
    bool has_ended = false;
  };

  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;
  virtual Progress decode(std::string_view in, std::span<char> out) = 0;
};

namespace {

constexpr std::size_t kBlock = 64 << 10;
/// The largest window that the tools use unless they are told otherwise.
constexpr int kWindowLog = 27;

class Gzip final : public Decoder {
 public:
  Gzip() {
    isal_inflate_init(&state_);
    state_.crc_flag = ISAL_GZIP;
  }
  Progress decode(std::string_view in, std::span<char> out) override {
    state_.next_in = reinterpret_cast<std::uint8_t*>(const_cast<char*>(in.data()));
    state_.avail_in = static_cast<std::uint32_t>(in.size());
    state_.next_out = reinterpret_cast<std::uint8_t*>(out.data());
    state_.avail_out = static_cast<std::uint32_t>(out.size());
    const int result = isal_inflate(&state_);
    return {in.size() - state_.avail_in, out.size() - state_.avail_out, result == ISAL_DECOMP_OK,
            state_.block_state == ISAL_BLOCK_FINISH};
  }

 private:
  inflate_state state_ = {};
};

class Zstd final : public Decoder {
 public:
  Zstd() { ZSTD_DCtx_setParameter(state_, ZSTD_d_windowLogMax, kWindowLog); }
  ~Zstd() override { ZSTD_freeDCtx(state_); }
  Progress decode(std::string_view in, std::span<char> out) override {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const std::size_t result = ZSTD_decompressStream(state_, &to, &from);
    return {from.pos, to.pos, ZSTD_isError(result) == 0, result == 0};
  }

 private:
  ZSTD_DCtx* state_ = ZSTD_createDCtx();
};

class Xz final : public Decoder {
 public:
  Xz() {
    if (lzma_auto_decoder(&state_, std::uint64_t{1} << kWindowLog, 0) != LZMA_OK)
      throw std::bad_alloc();
  }
  ~Xz() override { lzma_end(&state_); }
  Progress decode(std::string_view in, std::span<char> out) override {
    state_.next_in = reinterpret_cast<const std::uint8_t*>(in.data());
    state_.avail_in = in.size();
    state_.next_out = reinterpret_cast<std::uint8_t*>(out.data());
    state_.avail_out = out.size();
    const lzma_ret result = lzma_code(&state_, LZMA_RUN);
    return {in.size() - state_.avail_in, out.size() - state_.avail_out,
            result == LZMA_OK || result == LZMA_STREAM_END, result == LZMA_STREAM_END};
  }

 private:
  lzma_stream state_ = {};
};

class Bzip2 final : public Decoder {
 public:
  Bzip2() {
    if (BZ2_bzDecompressInit(&state_, 0, 0) != BZ_OK) throw std::bad_alloc();
  }
  ~Bzip2() override { BZ2_bzDecompressEnd(&state_); }
  Progress decode(std::string_view in, std::span<char> out) override {
    state_.next_in = const_cast<char*>(in.data());
    state_.avail_in = static_cast<unsigned>(in.size());
    state_.next_out = out.data();
    state_.avail_out = static_cast<unsigned>(out.size());
    const int result = BZ2_bzDecompress(&state_);
    return {in.size() - state_.avail_in, out.size() - state_.avail_out,
            result == BZ_OK || result == BZ_STREAM_END, result == BZ_STREAM_END};
  }

 private:
  bz_stream state_ = {};
};

class Lz4 final : public Decoder {
 public:
  Lz4() {
    if (LZ4F_isError(LZ4F_createDecompressionContext(&state_, LZ4F_VERSION)) != 0)
      throw std::bad_alloc();
  }
  ~Lz4() override { LZ4F_freeDecompressionContext(state_); }
  Progress decode(std::string_view in, std::span<char> out) override {
    std::size_t consumed = in.size();
    std::size_t produced = out.size();
    const std::size_t result =
        LZ4F_decompress(state_, out.data(), &produced, in.data(), &consumed, nullptr);
    return {consumed, produced, LZ4F_isError(result) == 0, result == 0};
  }

 private:
  LZ4F_dctx* state_ = nullptr;
};

struct Codec {
  std::string_view magic;
  std::unique_ptr<Decoder> (*start)();
};

template <class Kind>
std::unique_ptr<Decoder> start() {
  return std::make_unique<Kind>();
}

const Codec* codec_of(std::string_view head) {
  static constexpr std::array<Codec, 5> kCodecs = {{{"\x1F\x8B\x08", start<Gzip>},
                                                    {"\x28\xB5\x2F\xFD", start<Zstd>},
                                                    {"\3757zXZ", start<Xz>},
                                                    {"BZh", start<Bzip2>},
                                                    {"\x04\x22\x4D\x18", start<Lz4>}}};
  const auto* found = std::ranges::find_if(
      kCodecs, [&](const Codec& codec) { return head.starts_with(codec.magic); });
  return found == kCodecs.end() ? nullptr : found;
}

}  // namespace

bool is_compressed(std::string_view head) { return codec_of(head) != nullptr; }

Unpacker::Unpacker(ByteRange file, std::string_view head)
    : rest_(std::move(file)), stream_(rest_.bytes->open()) {
  if (const Codec* codec = codec_of(head)) decoder_ = codec->start();
}

Unpacker::~Unpacker() = default;

std::string Unpacker::read_stored(std::uint64_t size) {
  std::string bytes = stream_->read(rest_.offset, std::min(size, rest_.size));
  rest_ = rest_.from(size);
  return bytes;
}

std::string Unpacker::read(std::size_t size) {
  constexpr std::size_t kLongestMagic = 5;
  if (!decoder_) return read_stored(size);
  std::string bytes(size, '\0');
  std::size_t filled = 0;
  while (filled < size) {
    if (input_.size() < kLongestMagic && rest_.size > 0)
      input_ = block_ = std::string(input_) + read_stored(kBlock);
    if (between_frames_) {
      // Tape drives and some tools pad the last frame with zeros.
      if (input_.find_first_not_of('\0') == std::string_view::npos) break;
      const Codec* codec = codec_of(input_);
      if (codec == nullptr) throw Error("other bytes follow its compressed data");
      decoder_ = codec->start();
    }
    const Decoder::Progress step = decoder_->decode(input_, std::span(bytes).subspan(filled));
    if (!step.is_valid || (!step.has_ended && step.consumed + step.produced == 0))
      throw Error("its compressed data is corrupt or ends early");
    input_.remove_prefix(step.consumed);
    filled += step.produced;
    between_frames_ = step.has_ended;
  }
  bytes.resize(filled);
  return bytes;
}

void Unpacker::skip(std::uint64_t size) {
  if (!decoder_) return void(rest_ = rest_.from(size));
  while (size > 0) {
    const std::size_t passed = read(std::min<std::uint64_t>(size, kBlock)).size();
    if (passed == 0) return;
    size -= passed;
  }
}

}  // namespace numcheck
