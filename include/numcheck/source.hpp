#pragma once

#include <cstddef>
#include <memory>

#include "numcheck/shape.hpp"
#include "src/base/function_ref.hpp"

namespace numcheck {

/// How a tensor's values lie, which decides how best to cut it into boxes.
struct Storage {
  AxisOrder order;
  /// The extents of the units that are decoded whole, such as HDF5 chunks. Empty if there are none.
  Shape chunk_shape;
  /// Values are used where they lie, so a large box costs no more per value than a small one.
  bool in_place = false;
  /// One reader must take the boxes in storage order, as from a deflate stream.
  bool sequential = false;
};

/// Borrows values for the length of the call. They need not be aligned.
using UseBytes = FunctionRef<void(const std::byte*)>;

/// One thread's access to one tensor, for as long as its Source lives. Failures are thrown as
/// Error.
class Reader {
 public:
  virtual ~Reader() = default;

  /// Lends the values of `box`, without gaps, in Storage::order and native byte order. If it
  /// throws after calling `use`, what `use` saw was not the tensor.
  virtual void read(const Box& box, UseBytes use) = 0;

  /// Called after the last box, for checks that cover a whole stream.
  virtual void finish() {}
};

/// How to read a tensor's values. It holds no open file, and is shared between threads.
class Source {
 public:
  virtual ~Source() = default;
  [[nodiscard]] virtual Storage storage() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Reader> open() const = 0;
};

/// What holds the values of any number of tensors, such as a file.
class Store : public std::enable_shared_from_this<Store> {
 public:
  virtual ~Store() = default;
  /// The array that starts at `offset`, in C order without gaps, of elements of `size` bytes.
  [[nodiscard]] virtual std::shared_ptr<const Source> array_at(std::uint64_t offset,
                                                               const Shape& shape,
                                                               std::size_t size) const = 0;
};

/// Where a tensor's values are. Most are plain arrays, which need no Source until they are read.
struct Location {
  std::shared_ptr<const Store> store;
  std::uint64_t offset = 0;

  explicit operator bool() const { return store != nullptr; }
};

/// For values that are no plain array.
Location location_of(std::shared_ptr<const Source> source);

}  // namespace numcheck
