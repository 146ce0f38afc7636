#include "formats/catalog/positions.hpp"

#include <deque>
#include <map>
#include <tuple>

#include "formats/containers/raw.hpp"
#include "formats/names/labels.hpp"
#include "formats/names/roles.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

struct Position {
  std::size_t tensor = 0;
  bool in_key = false;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::int64_t number = 0;
};

bool is_date(std::string_view digits, std::string_view rest) {
  const bool dashed =
      digits.size() == 4 && rest.size() > 3 && is_digit(rest[1]) && is_digit(rest[2]);
  return (digits.size() == 8 || dashed) && digits.starts_with("20");
}

/// The number that leads the innermost part that has one.
std::optional<Position> find_position(std::string_view text, bool in_key) {
  for (std::size_t end = text.size();;) {
    const std::size_t begin = text.substr(0, end).rfind('/') + 1;
    const std::size_t after = skip_digits(text, begin);
    const std::string_view digits = text.substr(begin, after - begin);
    const std::string_view rest = text.substr(after, end - after);
    // "0.weight" and "layers/3" are a Sequential's children, unless the number is padded.
    const bool padded = digits.size() > 2 || (digits.size() == 2 && digits[0] == '0');
    const bool separated = rest.starts_with('_') || rest.starts_with('-') ||
                           (padded && (rest.empty() || rest.starts_with('.')));
    const auto number = parse_natural(digits);
    if (number && separated && !is_date(digits, rest)) {
      return Position{0, in_key, begin, after, *number};
    }
    if (begin == 0) return std::nullopt;
    end = begin - 1;
  }
}

/// The text less its position, which stays if it is all that tells the layer.
std::string without_position(Name whole, const Position& position, bool has_key) {
  std::string text = whole.str();
  const std::string_view rest = std::string_view(text).substr(position.end);
  if (rest.empty() ? !has_key : is_bare_role(rest.substr(1))) return text;
  erase_part(text, position.begin, position.end);
  return text;
}

bool are_positions(const std::vector<Position>& positions, const std::deque<DumpTensor>& item,
                   const std::vector<NameParts>& names, int threads) {
  std::vector<Name> texts;
  texts.reserve(positions.size());
  for (const Position& position : positions) {
    const NameParts& name = names[position.tensor];
    const std::string text =
        without_position(position.in_key ? name.key : name.stem, position, false);
    texts.emplace_back(item[position.tensor].is_raw ? strip_hints(text) : text);
  }
  const std::vector<LayerAndRole> readings = read_roles(texts, threads);
  std::map<std::tuple<PassId, bool, std::int64_t>, std::string_view> layers;
  std::size_t shared = 0;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const std::string_view layer = readings[i].layer;
    const auto place = layers.try_emplace({item[positions[i].tensor].tensor.pass(),
                                           is_gradient(readings[i].role), positions[i].number},
                                          layer);
    // Endings that are not roles ("fc.in", "fc.out") still show that it is one layer.
    const auto stem = [](std::string_view text) { return text.substr(0, text.find_last_of("._")); };
    const std::string_view other = place.first->second;
    const bool own_ending = readings[i].role == Role::none && stem(other) == stem(layer);
    shared += other != layer && !own_ending ? 1 : 0;
  }
  return shared == 0;
}

}  // namespace

void take_positions(std::deque<DumpTensor>& item, std::vector<NameParts>& names, int threads) {
  std::vector<Position> positions;
  std::size_t candidates = 0;
  for (std::size_t i = 0; i < item.size(); ++i) {
    if (item[i].given.labels || item[i].given.name || item[i].whole_file) continue;
    ++candidates;
    std::optional<Position> position = find_position(names[i].key, true);
    if (!position) position = find_position(names[i].stem, false);
    if (!position) continue;
    position->tensor = i;
    positions.push_back(*position);
  }
  if (2 * positions.size() <= candidates || !are_positions(positions, item, names, threads)) return;
  for (const Position& position : positions) {
    NameParts& name = names[position.tensor];
    Name& text = position.in_key ? name.key : name.stem;
    text = without_position(text, position, !position.in_key && !name.key.empty());
    item[position.tensor].index = position.number;
  }
}

}  // namespace numcheck
