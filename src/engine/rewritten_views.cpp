#include "src/engine/rewritten_views.hpp"

#include <cstring>
#include <functional>

#include "src/base/buffer.hpp"
#include "src/kernels/differences.hpp"

namespace numcheck {
namespace {

/// Makes the values of a box from those that the source holds, both in the given order.
using Rewrite = std::function<void(const Box&, const AxisOrder&, const std::byte*, std::byte*)>;

class Rewritten final : public Source {
 public:
  Rewritten(const View& inner, DType type, Rewrite rewrite)
      : inner_(inner.source),
        storage_(inner_->storage()),
        size_(size_of(type)),
        rewrite_(std::move(rewrite)) {
    storage_.in_place = false;
  }

  [[nodiscard]] Storage storage() const override { return storage_; }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Rewriter>(*this);
  }

 private:
  class Rewriter final : public Reader {
   public:
    explicit Rewriter(const Rewritten& view) : view_(view), inner_(view.inner_->open()) {}

    void read(const Box& box, UseBytes use) override {
      std::byte* values = buffer_.reserve(element_count(box.extent) * view_.size_);
      inner_->read(box, [&](const std::byte* stored) {
        view_.rewrite_(box, view_.storage_.order, stored, values);
      });
      use(values);
    }
    void finish() override { inner_->finish(); }

   private:
    const Rewritten& view_;
    std::unique_ptr<Reader> inner_;
    Buffer buffer_;
  };

  std::shared_ptr<const Source> inner_;
  Storage storage_;
  std::size_t size_;
  Rewrite rewrite_;
};

}  // namespace

void for_each_stretch(const Box& box, const AxisOrder& order,
                      FunctionRef<void(const Shape&, std::uint64_t, std::uint64_t)> visit) {
  const std::uint64_t count = element_count(box.extent);
  const std::uint64_t length = order.empty() ? 1 : box.extent[order.back()];
  Shape position = box.offset;
  for (std::uint64_t start = 0; start < count; start += length) {
    visit(position, start, length);
    for (std::size_t i = std::max<std::size_t>(order.size(), 1) - 1; i-- > 0;) {
      const std::size_t axis = order[i];
      if (++position[axis] < box.offset[axis] + box.extent[axis]) break;
      position[axis] = box.offset[axis];
    }
  }
}

View with_rows_zeroed(const View& view, std::shared_ptr<const RowSet> rows, Shape strides) {
  const auto rewrite = [rows = std::move(rows), strides = std::move(strides),
                        size = size_of(view.dtype)](const Box& box, const AxisOrder& order,
                                                    const std::byte* from, std::byte* to) {
    const std::uint64_t step = strides[order.back()];
    for_each_stretch(box, order,
                     [&](const Shape& position, std::uint64_t start, std::uint64_t length) {
                       const std::uint64_t piece = step == 0 ? length : 1;
                       std::uint64_t row = dot(position, strides);
                       for (std::uint64_t i = start; i < start + length; i += piece, row += step) {
                         (*rows)[row] ? std::memset(to + i * size, 0, piece * size)
                                      : std::memcpy(to + i * size, from + i * size, piece * size);
                       }
                     });
  };
  return {std::make_shared<Rewritten>(view, view.dtype, rewrite), view.dtype, view.shape};
}

View as_flags(const View& view, bool where_masked) {
  const auto rewrite = [where_masked, type = view.dtype](const Box& box, const AxisOrder& /*order*/,
                                                         const std::byte* from, std::byte* to) {
    std::vector<double> values(element_count(box.extent));
    widen({type, from}, values.size(), values.data());
    for (std::size_t i = 0; i < values.size(); ++i) {
      // Any other value differs from both flags.
      const bool is_plain = values[i] == 0 || values[i] <= kHighestMask;
      to[i] = static_cast<std::byte>(is_plain ? int{(values[i] != 0) == where_masked} : 2);
    }
  };
  return {std::make_shared<Rewritten>(view, DType::u8, rewrite), DType::u8, view.shape};
}

View scaled_by_block(const View& view, std::vector<double> factors, Shape block) {
  Shape grid;
  for (std::size_t axis = 0; axis < block.size(); ++axis)
    grid.push_back((view.shape[axis] + block[axis] - 1) / block[axis]);
  const auto rewrite = [factors = std::move(factors), block = std::move(block),
                        strides = c_strides(grid),
                        type = view.dtype](const Box& box, const AxisOrder& order,
                                           const std::byte* from, std::byte* to) {
    const std::size_t along = order.back();
    std::vector<double> codes(box.extent[along]);
    for_each_stretch(box, order,
                     [&](const Shape& position, std::uint64_t start, std::uint64_t length) {
                       widen(Values{type, from}.from(start), length, codes.data());
                       std::uint64_t factor = 0;
                       for (std::size_t axis = 0; axis < position.size(); ++axis)
                         factor += position[axis] / block[axis] * strides[axis];
                       std::uint64_t left = block[along] - position[along] % block[along];
                       for (std::uint64_t i = 0; i < length; ++i, --left) {
                         if (left == 0) {
                           factor += strides[along];
                           left = block[along];
                         }
                         const auto value = static_cast<float>(codes[i] * factors[factor]);
                         std::memcpy(to + (start + i) * sizeof(float), &value, sizeof(float));
                       }
                     });
  };
  return {std::make_shared<Rewritten>(view, DType::f32, rewrite), DType::f32, view.shape};
}

}  // namespace numcheck
