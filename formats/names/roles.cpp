#include "formats/names/roles.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_set>
#include <utility>

#include "src/base/parallel_algorithms.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

using Names = std::unordered_set<std::string_view>;
using Word = std::pair<std::string_view, Role>;

constexpr std::string_view kStrong = "./";
constexpr std::string_view kWeak = "_-";

// Longer words first, since a shorter one may be their tail.
constexpr std::array<Word, 4> kFlows = {{{"grad_input", Role::grad_input},
                                         {"grad_output", Role::grad_output},
                                         {"input", Role::input},
                                         {"output", Role::output}}};
constexpr std::array<Word, 9> kParameters = {{{"weight.grad", Role::grad},
                                              {"weight/grad", Role::grad},
                                              {"weight_grad", Role::grad},
                                              {"bias.grad", Role::grad},
                                              {"bias/grad", Role::grad},
                                              {"bias_grad", Role::grad},
                                              {"grad", Role::grad},
                                              {"weight", Role::weight},
                                              {"bias", Role::weight}}};

/// After "output", these are modules of it, not keys of a result.
constexpr std::array<std::string_view, 8> kModules = {"dense", "dropout", "layernorm", "layer_norm",
                                                      "norm",  "proj",    "linear",    "conv"};

/// The length of what precedes `word`, if `name` ends with it after one of `separators`.
std::optional<std::size_t> before_ending(std::string_view name, std::string_view word,
                                         std::string_view separators) {
  if (!name.ends_with(word)) return std::nullopt;
  const std::size_t start = name.size() - word.size();
  if (start == 0) return 0;
  return contains(separators, name.substr(start - 1, 1)) ? std::optional(start - 1) : std::nullopt;
}

template <std::size_t Size>
std::optional<LayerAndRole> match_ending(std::string_view name, const std::array<Word, Size>& words,
                                         std::string_view separators) {
  for (const auto& [word, role] : words) {
    if (const auto size = before_ending(name, word, separators)) return LayerAndRole{*size, role};
  }
  return std::nullopt;
}

/// `name` less the positions at its end: "[0]", "['logits']", ".0" or "_0".
std::string_view without_positions(std::string_view name) {
  for (;;) {
    std::size_t cut = name.ends_with(']') ? name.rfind('[') : name.find_last_not_of("0123456789");
    if (cut == std::string_view::npos) return name;
    if (!name.ends_with(']')) {
      if (cut + 1 == name.size()) return name;
      if (!contains("./_-", name.substr(cut, 1))) return name.substr(0, cut + 1);
    }
    name = name.substr(0, cut);
  }
}

/// An ending that needs no other name to be understood, though it may yet be a module's name.
std::optional<LayerAndRole> plain_ending(std::string_view name, std::string_view separators) {
  if (const auto reading = match_ending(name, kParameters, separators)) return reading;
  const std::string_view bare = without_positions(name);
  // "output1" is more often a layer than the second result of one.
  if (bare.size() < name.size() && is_digit(name[bare.size()])) return std::nullopt;
  return match_ending(bare, kFlows, separators);
}

/// An ending such as "output.logits". Also gives the name up to and including the role's word.
std::optional<std::pair<LayerAndRole, std::string_view>> keyed_ending(std::string_view name) {
  const std::size_t key = without_positions(name).find_last_of(kStrong);
  if (key == std::string_view::npos) return std::nullopt;
  const std::string_view holder = without_positions(name.substr(0, key));
  const auto reading = match_ending(holder, kFlows, kStrong);
  return reading ? std::optional(std::pair(*reading, holder)) : std::nullopt;
}

class RoleReader {
 public:
  explicit RoleReader(const std::vector<std::string_view>& names)
      : names_(names.begin(), names.end(), names.size()) {
    std::vector<std::string_view> others;
    for (const std::string_view name : names_) {
      const std::optional<LayerAndRole> plain = plain_ending(name, kStrong);
      if (!plain) {
        others.push_back(name);
        continue;
      }
      const std::string_view layer = name.substr(0, plain->layer_size);
      if (plain->role == Role::input) with_input_.insert(layer);
      if (plain->role == Role::output) with_output_.insert(layer);
      add_module(layer);
    }
    for (const std::string_view name : others) {
      if (!keyed_role(name)) add_module(name);
    }
  }

  [[nodiscard]] LayerAndRole read(std::string_view name) const {
    if (const std::optional<LayerAndRole> plain = plain_ending(name, kStrong)) {
      return is_module_itself(name, *plain) ? LayerAndRole{name.size()} : *plain;
    }
    if (const std::optional<LayerAndRole> keyed = keyed_role(name)) return *keyed;
    const std::optional<LayerAndRole> weak = plain_ending(name, kWeak);
    if (!weak || parents_.contains(name)) return {name.size()};
    return weak->role != Role::weight || is_parameter(name, *weak) ? *weak
                                                                   : LayerAndRole{name.size()};
  }

 private:
  void add_module(std::string_view module) {
    for (std::size_t cut = 0; (cut = module.find_last_of(kStrong)) != std::string_view::npos;) {
      module = module.substr(0, cut);
      if (!parents_.insert(module).second) break;
    }
  }

  /// A name with child modules is a layer, unless the dump shows that it adds roles to all names.
  [[nodiscard]] bool is_module_itself(std::string_view name, const LayerAndRole& reading) const {
    return parents_.contains(name) && !with_output_.contains(name) &&
           !with_input_.contains(name.substr(0, reading.layer_size));
  }

  [[nodiscard]] std::optional<LayerAndRole> keyed_role(std::string_view name) const {
    const auto keyed = keyed_ending(name);
    if (!keyed) return std::nullopt;
    const std::string_view key = name.substr(name.find_last_of(kStrong) + 1);
    const bool is_module = std::ranges::count(kModules, to_lower(key)) > 0 ||
                           names_.contains(keyed->second) || parents_.contains(name);
    return is_module ? std::nullopt : std::optional(keyed->first);
  }

  /// "position_bias" and "attn_weight" are activations.
  [[nodiscard]] bool is_parameter(std::string_view name, const LayerAndRole& reading) const {
    const std::string_view layer = name.substr(0, reading.layer_size);
    if (name.ends_with("weight")) return !layer.ends_with("attn") && !layer.ends_with("attention");
    return names_.contains(std::string(name.substr(0, reading.layer_size + 1)) + "weight");
  }

  Names names_;
  Names parents_;
  Names with_input_;
  Names with_output_;
};

}  // namespace

std::vector<LayerAndRole> read_roles(const std::vector<std::string_view>& names, int threads) {
  const RoleReader reader(names);
  std::vector<LayerAndRole> readings(names.size());
  parallel_quick_steps(names.size(), threads,
                       [&](std::size_t i) { readings[i] = reader.read(names[i]); });
  return readings;
}

bool is_bare_role(std::string_view text) {
  const std::optional<LayerAndRole> reading = plain_ending(text, kStrong);
  return reading && reading->layer_size == 0 && !text.starts_with('.');
}

}  // namespace numcheck
