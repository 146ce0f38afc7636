#pragma once

// Small runs, written as lists of names.

#include "formats/names/roles.hpp"
#include "numcheck/run.hpp"
#include "src/base/text.hpp"
#include "src/cause/trace.hpp"

namespace numcheck::test {

struct MarkedRun {
  Run run{.order = Order::index, .order_trusted = true};
  std::vector<Mark> marks;

  /// Adds one pass. A name that ends in ! is flagged, in ? unknown, in ~ a mask and in - unpaired.
  MarkedRun& add(std::string_view text, PassId pass = {0, {}}) {
    static const auto file = std::make_shared<const FilePath>(FilePath{"dump/file", "file"});
    std::vector<Name> names;
    for (std::string_view name : split(text, ' ')) {
      const std::size_t mark = std::string_view(" ~!?-").find(name.back());
      marks.push_back(mark == std::string_view::npos ? Mark::sound : static_cast<Mark>(mark));
      name.remove_suffix(marks.back() == Mark::sound ? 0 : 1);
      names.emplace_back(name);
    }
    const std::vector<LayerAndRole> readings = read_roles(names);
    for (std::size_t i = 0; i < names.size(); ++i) {
      run.tensors.push_back({.name = names[i],
                             .layer = readings[i].layer,
                             .batch = pass.batch,
                             .rank = pass.rank,
                             .file = file,
                             .role = readings[i].role,
                             .dtype = DType::f32});
    }
    return *this;
  }

  MarkedRun& in_name_order() {
    run.order = Order::name;
    run.order_trusted = false;
    return *this;
  }

  [[nodiscard]] std::string name_of(std::size_t tensor) const {
    return run.tensors[tensor].name.str();
  }
};

inline MarkedRun marked(std::string_view text) { return MarkedRun().add(text); }

}  // namespace numcheck::test
