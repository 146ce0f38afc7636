#include "formats/dump/index.hpp"

#include <algorithm>
#include <charconv>

#include "formats/containers/file_kinds.hpp"
#include "formats/dump/dump.hpp"

namespace numcheck {

bool may_be_log(std::string_view path) {
  if (suggests_tensors(path) || path.ends_with(".json") || path.ends_with(".md") ||
      path.ends_with(".py"))
    return false;
  try {
    const File file{std::string(path)};
    const std::string head =
        file.read(0, std::min<std::size_t>(file.status().st_size, Probe::kHeadSize));
    return !head.empty() && head.find('\0') == std::string::npos &&
           head.find('\n') != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

std::optional<Number> parse_real(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() ? std::optional<Number>(number) : std::nullopt;
}

Statistics from_extremes(Number min, Number max) {
  Statistics statistics;
  const auto note = [&](Flaw flaw, bool present, Count& count) {
    present ? statistics.uncounted.add(flaw) : void(count = 0);
  };
  note(Flaw::nan, std::isnan(min) || std::isnan(max), statistics.nan);
  if (!statistics.nan) return statistics;
  note(Flaw::pos_inf, max == INFINITY, statistics.pos_inf);
  note(Flaw::neg_inf, min == -INFINITY, statistics.neg_inf);
  if (std::isfinite(min)) statistics.min = min;
  if (std::isfinite(max)) statistics.max = max;
  if (statistics.non_finite() == 0) statistics.abs_max = std::max(std::abs(min), std::abs(max));
  return statistics;
}

void name_line(IndexLine& line, const std::string& layer, Role role, std::string_view ending) {
  line.name = layer.empty() || ending.empty() ? layer + std::string(ending)
                                              : fmt::format("{}.{}", layer, ending);
  line.layer = layer;
  line.role = role;
}

}  // namespace numcheck
