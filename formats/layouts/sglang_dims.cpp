#include "formats/layouts/sglang_dims.hpp"

#include "src/base/text.hpp"

namespace numcheck {

Sharding parse_sglang_dims(std::string_view dims) {
  using Kind = Sharding::Kind;
  const std::string_view axes = dims.substr(0, dims.find('#'));
  Sharding item{contains(dims.substr(axes.size()), ":replicated") ? Kind::replica : Kind::unknown};
  std::size_t axis = 0;
  bool is_split = false;
  for (const std::string_view word : split(axes, ' ')) {
    if (word.empty()) continue;
    if (contains(word, "[")) {
      if (is_split || contains(word, ",") || axis >= kMaxRank) return {};
      is_split = true;
      item = {contains(word, ":partial") ? Kind::sum : Kind::concat,
              static_cast<std::int8_t>(axis)};
      item.zigzag = contains(word, ":zigzag");
      item.parts = item.zigzag ? 2 : 1;
    }
    ++axis;
  }
  return item;
}

}  // namespace numcheck
