#pragma once

#include <memory>
#include <stdexcept>

#include "src/base/buffer.hpp"
#include "src/engine/tiling.hpp"
#include "src/engine/views.hpp"

namespace numcheck {

/// How to walk two views of one shape together, whatever their layouts, in bounded memory.
struct PairPlan {
  ReadPlan cuts;
  bool spool_ref = false;
  bool spool_other = false;
};

PairPlan plan_pair(const View& ref, const View& other);

/// One thread's access to both. Its errors say which side they came from.
class PairReader {
 public:
  PairReader(const View& ref, const View& other, const PairPlan& plan);

  /// Lends the same box of both, in the plan's order.
  void read(const Box& box, FunctionRef<void(const std::byte*, const std::byte*)> use);
  void finish();

 private:
  struct SideReader {
    std::unique_ptr<Reader> reader;
    AxisOrder order;
    std::size_t size = 0;
    Buffer buffer;

    void open(const View& view, bool spooled);
    void read(const Box& box, const AxisOrder& wanted, UseBytes use);
  };

  const AxisOrder& order_;
  SideReader ref_, other_;
};

}  // namespace numcheck
