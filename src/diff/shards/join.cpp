#include "src/diff/shards/join.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>

#include "src/base/buffer.hpp"
#include "src/core/joined.hpp"
#include "src/engine/views.hpp"
#include "src/kernels/differences.hpp"

namespace numcheck {
namespace {

/// Sums of floats are taken in doubles, and then given their terms' precision, as an all-reduce
/// would. The auto rule would otherwise take a bf16 run for a finer one.
DType type_of_sum(DType terms) {
  if (is_integral(terms)) return terms == DType::u64 ? terms : DType::i64;
  return size_of(terms) < 4 ? DType::f32 : terms;
}

void store_sum(double sum, DType terms, std::byte* to) {
  if (terms == DType::f16 || terms == DType::bf16) {
    int exponent = 0;
    const int digits = float_format(terms).mantissa_bits + 1;
    const double rounded = std::nearbyint(std::ldexp(std::frexp(sum, &exponent), digits));
    sum = std::isfinite(sum) ? std::ldexp(rounded, exponent - digits) : sum;
  }
  const auto store = [&](auto value) { std::memcpy(to, &value, sizeof value); };
  component_of(type_of_sum(terms)) == DType::f32 ? store(static_cast<float>(sum)) : store(sum);
}

class Summed final : public Source {
 public:
  explicit Summed(std::vector<View> terms) : terms_(std::move(terms)) {}

  [[nodiscard]] Storage storage() const override {
    return {.order = c_order(terms_[0].shape.size()),
            .sequential = std::ranges::any_of(
                terms_, [](const View& term) { return term.source->storage().sequential; })};
  }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Adder>(terms_);
  }

 private:
  class Adder final : public Reader {
   public:
    explicit Adder(const std::vector<View>& terms) : terms_(terms), readers_(terms.size()) {}

    void read(const Box& box, UseBytes use) override {
      const DType type = terms_[0].dtype;
      const std::size_t count = element_count(box.extent) * components_in(type);
      if (is_integral(type)) return add_integers(box, count, use);
      sums_.assign(count, 0);
      widened_.resize(count);
      for (std::size_t i = 0; i < terms_.size(); ++i) {
        widen({component_of(type), read_term(i, box)}, count, widened_.data());
        std::ranges::transform(sums_, widened_, sums_.begin(), std::plus{});
      }
      const std::size_t size = size_of(component_of(type_of_sum(type)));
      std::byte* values = buffer_.reserve(sums_.size() * size);
      for (std::size_t i = 0; i < sums_.size(); ++i) store_sum(sums_[i], type, values + i * size);
      use(values);
    }

    void finish() override {
      for (const auto& reader : readers_) {
        if (reader) reader->finish();
      }
    }

   private:
    /// Exactly, and wrapping around at 64 bits as an all-reduce does.
    void add_integers(const Box& box, std::size_t count, UseBytes use) {
      std::vector<std::uint64_t> sums(count);
      for (std::size_t term = 0; term < terms_.size(); ++term) {
        const std::byte* values = read_term(term, box);
        for (std::size_t i = 0; i < count; ++i) {
          const Number value = load_value(terms_[term].dtype, values, i);
          const auto size = static_cast<std::uint64_t>(std::abs(value));
          sums[i] += value < 0 ? 0 - size : size;
        }
      }
      use(reinterpret_cast<const std::byte*>(sums.data()));
    }

    /// In C order, until the next call.
    const std::byte* read_term(std::size_t term, const Box& box) {
      const View& view = terms_[term];
      const Storage storage = view.source->storage();
      const std::size_t size = size_of(view.dtype);
      std::byte* ordered = buffer_.reserve(element_count(box.extent) * size);
      if (!readers_[term]) readers_[term] = view.source->open();
      readers_[term]->read(box, [&](const std::byte* values) {
        copy_strided(values, dense_strides(box.extent, storage.order, size), ordered,
                     c_strides(box.extent, size), box.extent, size);
      });
      if (!storage.sequential) readers_[term].reset();
      return ordered;
    }

    const std::vector<View>& terms_;
    std::vector<std::unique_ptr<Reader>> readers_;
    std::vector<double> sums_, widened_;
    Buffer buffer_;
  };

  std::vector<View> terms_;
};

Tensor concatenate(std::span<const Tensor> shards, const Sharding& how, std::size_t axis) {
  Tensor whole = shards[0];
  std::vector<Chunk> chunks;
  Shape shape = whole.shape;
  for (const ShardPiece& piece : pieces_of(shards, how, axis)) {
    Box box{Shape(whole.shape.size()), shards[piece.shard].shape};
    box.offset[axis] = piece.from;
    box.extent[axis] = piece.length;
    const View part = view_of(shards[piece.shard]).sliced(box);
    box.offset[axis] = piece.to;
    shape[axis] = checked_sum(piece.to, piece.length);
    chunks.push_back({box, part.source});
  }
  whole.shape = shape;
  whole.location = location_of(joined(std::move(chunks), shape, size_of(*whole.dtype)));
  return whole;
}

}  // namespace

std::optional<std::size_t> concat_axis(std::span<const Tensor> shards, const Sharding& how) {
  const std::ptrdiff_t axes = std::ssize(shards[0].shape.get());
  const std::ptrdiff_t axis = how.axis < 0 ? how.axis + axes : how.axis;
  const auto fits = [&](const Tensor& shard) {
    Shape rest = shard.shape;
    if (std::ssize(rest) != axes || rest[axis] % how.parts != 0) return false;
    rest[axis] = shards[0].shape[axis];
    return rest == shards[0].shape.get();
  };
  if (axis < 0 || axis >= axes || !std::ranges::all_of(shards, fits)) return std::nullopt;
  return axis;
}

std::vector<ShardPiece> pieces_of(std::span<const Tensor> shards, const Sharding& how,
                                  std::size_t axis) {
  std::vector<ShardPiece> pieces;
  std::uint64_t to = 0;
  for (std::size_t part = 0; part < how.parts; ++part) {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const std::size_t shard = how.zigzag && part + 1 == how.parts ? shards.size() - 1 - i : i;
      const std::uint64_t length = shards[shard].shape[axis] / how.parts;
      pieces.push_back({shard, part * length, to, length});
      to = checked_sum(to, length);
    }
  }
  return pieces;
}

std::optional<Tensor> join(std::span<const Tensor> shards, const Sharding& how) {
  const auto all_share = [&](auto Tensor::*member) {
    return std::ranges::all_of(
        shards, [&](const Tensor& shard) { return shard.*member == shards[0].*member; });
  };
  if (!all_share(&Tensor::dtype)) return std::nullopt;
  if (how.kind == Sharding::Kind::concat) {
    const std::optional<std::size_t> axis = concat_axis(shards, how);
    return axis ? std::optional(concatenate(shards, how, *axis)) : std::nullopt;
  }
  if (!all_share(&Tensor::shape)) return std::nullopt;
  Tensor whole = shards[0];
  if (how.kind == Sharding::Kind::replica) return whole;
  std::vector<View> terms;
  std::ranges::transform(shards, std::back_inserter(terms), view_of);
  whole.dtype = type_of_sum(*whole.dtype);
  whole.location = location_of(std::make_shared<const Summed>(std::move(terms)));
  return whole;
}

}  // namespace numcheck
