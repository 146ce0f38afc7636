#include "formats/layouts/sglang_dims.hpp"

#include "src/base/text.hpp"

namespace numcheck {

Sharding parse_sglang_dims(std::string_view dims) {
  using Kind = Sharding::Kind;
  const std::string_view axes = dims.substr(0, dims.find('#'));
  Sharding found{contains(dims.substr(axes.size()), ":replicated") ? Kind::replica : Kind::unknown};
  std::size_t axis = 0;
  bool is_split = false;
  for (const std::string_view word : split(axes, ' ')) {
    if (word.empty()) continue;
    if (contains(word, "[")) {
      if (is_split || contains(word, ",") || axis >= kMaxRank) return {};
      is_split = true;
      found = {contains(word, ":partial") ? Kind::sum : Kind::concat,
               static_cast<std::int8_t>(axis)};
      found.zigzag = contains(word, ":zigzag");
      found.parts = found.zigzag ? 2 : 1;
    }
    ++axis;
  }
  return found;
}

}  // namespace numcheck
