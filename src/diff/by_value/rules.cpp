#include "src/diff/by_value/rules.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include <fmt/ranges.h>

#include "src/diff/align/name_parts.hpp"
#include "src/diff/align/rewriter.hpp"

namespace numcheck::by_value {
namespace {

using Column = std::vector<std::int64_t>;

/// One side's names of some links that share a template.
struct Names {
  /// Of the last, since an exporter leaves the first of a kind without a number.
  SplitName parts;
  /// Each of the numbers through all the links, and then the call.
  std::vector<Column> columns;

  Names(const Offer& offer, std::span<const Link> links, std::uint32_t Link::*side)
      : parts(split_at_numbers(offer.items[links.back().*side].name)),
        columns(parts.numbers.size() + 1) {
    for (const Link& link : links) {
      const Item& item = offer.items[link.*side];
      for (std::size_t k = 0; k < parts.numbers.size(); ++k) columns[k].push_back(item.numbers[k]);
      columns.back().push_back(item.numbers.back());
    }
  }

  [[nodiscard]] bool varies(std::size_t k) const {
    return std::ranges::count(columns[k], columns[k][0]) != std::ssize(columns[k]);
  }

  /// The name, with `variable` for each number that varies.
  [[nodiscard]] std::string spell(std::string (*literal)(std::string_view),
                                  FunctionRef<std::string(std::size_t)> variable) const {
    std::string text = literal(parts.stretches[0]);
    for (std::size_t k = 0; k < parts.numbers.size(); ++k) {
      text += varies(k) ? variable(k) : std::string(parts.numbers[k]);
      text += literal(parts.stretches[k + 1]);
    }
    return text;
  }
};

/// `column` in terms of REF's numbers, as in "6n+1".
std::string formula(const Column& column, const Names& ref) {
  constexpr std::string_view kLetters = "nmkjihgf";
  std::size_t letter = 0;
  for (std::size_t k = 0; k < ref.columns.size() && letter < kLetters.size(); ++k) {
    if (!ref.varies(k)) continue;
    const Column& source = ref.columns[k];
    const std::size_t apart =
        std::ranges::find_if(source, [&](std::int64_t x) { return x != source[0]; }) -
        source.begin();
    const std::int64_t step = (column[apart] - column[0]) / (source[apart] - source[0]);
    const std::int64_t offset = column[0] - step * source[0];
    if (std::ranges::equal(column, source,
                           [&](auto y, auto x) { return y == step * x + offset; })) {
      return fmt::format("{{{}{}{}}}", step == 1 ? "" : std::to_string(step), kLetters[letter],
                         offset == 0 ? "" : fmt::format("{:+}", offset));
    }
    ++letter;
  }
  return "{...}";
}

std::string describe(const Names& names, const Names& ref) {
  const auto variable = [&](std::size_t k) { return formula(names.columns[k], ref); };
  const std::string name =
      names.spell([](std::string_view text) { return std::string(text); }, variable);
  const std::size_t call = names.columns.size() - 1;
  if (names.varies(call)) return fmt::format("{} (call {})", name, variable(call));
  return names.columns[call][0] == 0 ? name
                                     : fmt::format("{} (call {})", name, names.columns[call][0]);
}

class Writer {
 public:
  Writer(const Sides& sides, std::vector<MapRule>& rules) : sides_(sides), rules_(rules) {
    for (const Item& item : sides.other.items) {
      ++calls_[item.name];
      kinds_[item.kind].push_back(&item);
    }
  }

  void write(std::span<const Link> links, const Names& ref, const Names& other) {
    // Any number, or else just those of the links.
    for (const bool lists_numbers : {false, true}) {
      if (links.size() == 1) break;
      const std::optional<MapRule> rule = general_rule(links, ref, other, lists_numbers);
      if (rule && makes_exactly(*rule, links)) return rules_.push_back(*rule);
    }
    for (const Link& link : links) {
      rules_.push_back(rule_for({&link, 1}, literal_regex(sides_.other.items[link.other].name),
                                literal_replacement(sides_.ref.items[link.ref].name)));
    }
  }

 private:
  [[nodiscard]] MapRule rule_for(std::span<const Link> links, std::string regex,
                                 std::string ref_name) const {
    const Link& first = links[0];
    MapRule rule{.origin = "the pairing that was found",
                 .regex = std::move(regex),
                 .skip = first.form == nullptr,
                 .basis = first.basis};
    if (!rule.skip) rule.ref_name = std::move(ref_name);
    if (!rule.skip) rule.form = first.form->steps;
    const auto needs_call = [&](const Link& link) {
      return calls_.at(sides_.other.items[link.other].name) > 1 ||
             sides_.ref.tensor(link.ref).call != sides_.other.tensor(link.other).call;
    };
    if (std::ranges::any_of(links, needs_call)) {
      rule.call = sides_.other.tensor(first.other).call;
      rule.ref_call = sides_.ref.tensor(first.ref).call;
    }
    return rule;
  }

  [[nodiscard]] std::optional<MapRule> general_rule(std::span<const Link> links, const Names& ref,
                                                    const Names& other, bool lists_numbers) const {
    constexpr std::size_t kMostGroups = 9;
    std::vector<Column> groups;
    std::string regex = other.spell(literal_regex, [&](std::size_t k) -> std::string {
      groups.push_back(other.columns[k]);
      const std::set numbers(groups.back().begin(), groups.back().end());
      return lists_numbers ? fmt::format("({})", fmt::join(numbers, "|")) : "(\\d+)";
    });
    bool is_possible = groups.size() <= kMostGroups;
    std::string ref_name = ref.spell(literal_replacement, [&](std::size_t k) {
      const auto group = std::ranges::find(groups, ref.columns[k]);
      is_possible = is_possible && group != groups.end();
      return fmt::format("\\{}", group - groups.begin() + 1);
    });
    if (!is_possible) return std::nullopt;
    return rule_for(links, std::move(regex), std::move(ref_name));
  }

  [[nodiscard]] bool makes_exactly(const MapRule& rule, std::span<const Link> links) const {
    const Rewriter rewriter(rule.regex, rule.ref_name.value_or(""));
    const auto target_of = [&](const Item& item) {
      return rule.call.value_or(item.numbers.back()) == item.numbers.back()
                 ? rewriter.replace_whole(item.name.str())
                 : std::nullopt;
    };
    const auto is_made = [&](const Link& link) {
      const std::optional<std::string> target = target_of(sides_.other.items[link.other]);
      const std::uint32_t call = sides_.ref.tensor(link.ref).call;
      return target && (rule.skip || (*target == sides_.ref.items[link.ref].name.view() &&
                                      rule.ref_call.value_or(call) == call));
    };
    const auto& kind = kinds_.at(sides_.other.items[links[0].other].kind);
    return std::ranges::all_of(links, is_made) &&
           std::ranges::count_if(kind, [&](const Item* item) {
             return target_of(*item).has_value();
           }) == std::ssize(links);
  }

  const Sides& sides_;
  std::vector<MapRule>& rules_;
  /// Of NEW: how many calls each name has, and the items of each kind.
  std::unordered_map<Name, std::size_t> calls_;
  std::unordered_map<std::uint32_t, std::vector<const Item*>> kinds_;
};

}  // namespace

void write_rules(const Sides& sides, const std::vector<Link>& links, std::vector<MapRule>& rules,
                 std::vector<NameTemplate>& templates) {
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint32_t, std::string>, std::size_t>
      places;
  std::vector<std::vector<Link>> groups;
  for (const Link& link : links) {
    if (link.is_given) continue;
    const std::string form = link.form == nullptr ? "none" : to_string(link.form->steps);
    const auto place = places.try_emplace(
        {link.group, sides.ref.items[link.ref].kind, sides.other.items[link.other].kind, form},
        groups.size());
    if (place.second) groups.emplace_back();
    groups[place.first->second].push_back(link);
  }
  Writer writer(sides, rules);
  for (const std::vector<Link>& group : groups) {
    const Names ref(sides.ref, group, &Link::ref), other(sides.other, group, &Link::other);
    writer.write(group, ref, other);
    const Link& first = group[0];
    if (first.form == nullptr) continue;
    templates.push_back({describe(ref, ref), describe(other, ref), to_string(first.form->steps),
                         group.size(), first.basis, sides.ref.tensor(first.ref).role});
  }
}

}  // namespace numcheck::by_value
