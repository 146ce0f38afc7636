#include "src/engine/views.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "src/base/buffer.hpp"
#include "src/engine/spool.hpp"

namespace numcheck {
namespace {

/// For each axis of the view, the source's axis, or none for an added axis of length 1.
using AxisMap = std::vector<std::optional<std::size_t>>;

class MappedAxes final : public Source {
 public:
  MappedAxes(const View& inner, AxisMap axes, Shape origin, bool whole)
      : inner_(inner.source), axes_(std::move(axes)), origin_(std::move(origin)), whole_(whole) {}

  [[nodiscard]] Storage storage() const override {
    const Storage inner = inner_->storage();
    Storage storage{.in_place = inner.in_place && whole_, .sequential = inner.sequential};
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      if (!axes_[axis]) storage.order.push_back(axis);
      if (!inner.chunk_shape.empty())
        storage.chunk_shape.push_back(axes_[axis] ? inner.chunk_shape[*axes_[axis]] : 1);
    }
    for (const std::size_t axis : inner.order) {
      const auto own = std::ranges::find(axes_, axis);
      if (own != axes_.end())
        storage.order.push_back(static_cast<std::size_t>(own - axes_.begin()));
    }
    return storage;
  }

  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Mapper>(*this);
  }

 private:
  class Mapper final : public Reader {
   public:
    explicit Mapper(const MappedAxes& view) : view_(view), inner_(view.inner_->open()) {}

    void read(const Box& box, UseBytes use) override {
      Box inner{view_.origin_, Shape(view_.origin_.size(), 1)};
      for (std::size_t axis = 0; axis < view_.axes_.size(); ++axis) {
        if (!view_.axes_[axis]) continue;
        inner.offset[*view_.axes_[axis]] += box.offset[axis];
        inner.extent[*view_.axes_[axis]] = box.extent[axis];
      }
      inner_->read(inner, use);
    }
    void finish() override { inner_->finish(); }

   private:
    const MappedAxes& view_;
    std::unique_ptr<Reader> inner_;
  };

  std::shared_ptr<const Source> inner_;
  AxisMap axes_;
  Shape origin_;
  bool whole_;
};

/// An array seen as one row, in C order.
class Flattened final : public Source {
 public:
  explicit Flattened(View array)
      : array_(std::move(array)),
        inner_(array_.source->storage()),
        in_c_order_(std::ranges::is_sorted(inner_.order)) {}

  [[nodiscard]] Storage storage() const override {
    return {.order = {0}, .sequential = inner_.sequential};
  }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Flattener>(*this);
  }

 private:
  class Flattener final : public Reader {
   public:
    explicit Flattener(const Flattened& view)
        : view_(view),
          inner_(view.inner_.sequential && !view.in_c_order_
                     ? spool(*view.array_.source, view.array_.shape, size_of(view.array_.dtype))
                     : view.array_.source->open()) {}

    void read(const Box& stretch, UseBytes use) override {
      const std::uint64_t count = stretch.extent[0];
      const std::size_t size = size_of(view_.array_.dtype);
      std::byte* values = nullptr;
      for (std::uint64_t done = 0; done < count;) {
        const Box box = largest_box(stretch.offset[0] + done, count - done);
        if (view_.in_c_order_ && element_count(box.extent) == count) return inner_->read(box, use);
        values = buffer_.reserve(count * size);
        inner_->read(box, [&](const std::byte* part) {
          copy_strided(part, dense_strides(box.extent, view_.inner_.order, size),
                       values + done * size, c_strides(box.extent, size), box.extent, size);
        });
        done += element_count(box.extent);
      }
      use(values);
    }
    void finish() override { inner_->finish(); }

   private:
    /// Of those that hold the values from `start` on, without a gap and at most `most` of them.
    [[nodiscard]] Box largest_box(std::uint64_t start, std::uint64_t most) const {
      const Shape& shape = view_.array_.shape;
      Box box{unravel(start, shape), Shape(shape.size(), 1)};
      for (std::size_t axis = shape.size(); axis-- > 0; most /= shape[axis]) {
        box.extent[axis] = std::min(most, shape[axis] - box.offset[axis]);
        if (box.extent[axis] < shape[axis]) break;
      }
      return box;
    }

    const Flattened& view_;
    std::unique_ptr<Reader> inner_;
    Buffer buffer_;
  };

  View array_;
  Storage inner_;
  bool in_c_order_;
};

/// A row of values seen as an array in C order.
class Folded final : public Source {
 public:
  Folded(const View& row, Shape shape)
      : row_(row.source), size_(size_of(row.dtype)), shape_(std::move(shape)) {}

  [[nodiscard]] Storage storage() const override {
    const Storage inner = row_->storage();
    return {.order = c_order(shape_.size()),
            .in_place = inner.in_place,
            .sequential = inner.sequential};
  }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Folder>(*this);
  }

 private:
  class Folder final : public Reader {
   public:
    explicit Folder(const Folded& view) : view_(view), inner_(view.row_->open()) {}

    void read(const Box& box, UseBytes use) override {
      const std::uint64_t count = element_count(box.extent);
      std::byte* values = nullptr;
      for_each_run(box, view_.shape_, [&](std::uint64_t from, std::uint64_t to, std::uint64_t run) {
        if (run == count) return inner_->read({{from}, {run}}, use);
        values = buffer_.reserve(count * view_.size_);
        inner_->read({{from}, {run}}, [&](const std::byte* part) {
          std::memcpy(values + to * view_.size_, part, run * view_.size_);
        });
      });
      if (values != nullptr) use(values);
    }
    void finish() override { inner_->finish(); }

   private:
    const Folded& view_;
    std::unique_ptr<Reader> inner_;
    Buffer buffer_;
  };

  std::shared_ptr<const Source> row_;
  std::size_t size_;
  Shape shape_;
};

}  // namespace

View View::permuted(const AxisOrder& axes) const {
  Shape to;
  for (const std::size_t axis : axes) to.push_back(shape[axis]);
  return {std::make_shared<MappedAxes>(*this, AxisMap(axes.begin(), axes.end()),
                                       Shape(shape.size()), true),
          dtype, to};
}

View View::sliced(const Box& box) const {
  const AxisOrder axes = c_order(shape.size());
  return {std::make_shared<MappedAxes>(*this, AxisMap(axes.begin(), axes.end()), box.offset,
                                       box.extent == shape),
          dtype, box.extent};
}

View View::reshaped(const Shape& to) const {
  if (to == shape) return *this;
  if (without_unit_axes(to) != without_unit_axes(shape)) {
    if (shape.size() == 1) return {std::make_shared<Folded>(*this, to), dtype, to};
    return View{std::make_shared<Flattened>(*this), dtype, {element_count(shape)}}.reshaped(to);
  }
  AxisMap axes;
  std::size_t next = 0;
  for (const std::uint64_t extent : to) {
    while (extent != 1 && shape[next] == 1) ++next;
    axes.push_back(extent == 1 ? std::nullopt : std::optional(next++));
  }
  return {std::make_shared<MappedAxes>(*this, std::move(axes), Shape(shape.size()), true), dtype,
          to};
}

View view_of(const Tensor& tensor) {
  return {tensor.source(), tensor.dtype.value_or(DType::f64), tensor.shape};
}

Shape without_unit_axes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace numcheck
