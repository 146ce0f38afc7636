#include "src/diff/by_value/by_scope.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace numcheck::by_value {
namespace {

/// With a dot at each end, so that only whole parts match: ".encoder.layer.0.".
std::string scope_of(std::string_view name) {
  const std::size_t slash = name.rfind('/');
  const std::size_t end = slash != std::string_view::npos ? slash : name.rfind('.');
  return end == std::string_view::npos ? "" : canonical(fmt::format(".{}.", name.substr(0, end)));
}

/// What REF and NEW put before the paths that they share.
using Roots = std::pair<std::string, std::string>;

std::optional<Roots> commonest_roots(const Sides& sides, const std::vector<Link>& likenesses) {
  std::map<Roots, std::size_t> votes;
  for (const Link& link : likenesses) {
    const std::string ref = scope_of(sides.ref.items[link.ref].name);
    const std::string other = scope_of(sides.other.items[link.other].name);
    const auto shared =
        std::mismatch(ref.rbegin(), ref.rend(), other.rbegin(), other.rend()).first - ref.rbegin();
    const std::size_t start = ref.find('.', ref.size() - shared);
    if (start == std::string::npos || start + 1 == ref.size()) continue;
    ++votes[{ref.substr(0, start), other.substr(0, other.size() - (ref.size() - start))}];
  }
  const auto most =
      std::ranges::max_element(votes, {}, [](const auto& each) { return each.second; });
  return most == votes.end() ? std::nullopt : std::optional(most->first);
}

}  // namespace

Scopes::Scopes(const Sides& sides, const std::vector<Link>& likenesses) {
  const std::optional<Roots> roots = commonest_roots(sides, likenesses);
  if (!roots) return;
  std::unordered_map<std::string, std::uint32_t> last_in_scope;
  for (std::uint32_t i = 0; i < sides.other.items.size(); ++i) {
    if (sides.other.tensor(i).call == 0 && is_activation(sides.other.tensor(i)))
      last_in_scope[scope_of(sides.other.items[i].name)] = i;
  }
  for (std::uint32_t i = 0; i < sides.ref.items.size(); ++i) {
    const Item& item = sides.ref.items[i];
    const Tensor& tensor = sides.ref.tensor(i);
    const std::string scope = scope_of(item.name);
    if (!item.is_free || tensor.role != Role::output || tensor.call != 0 ||
        !scope.starts_with(roots->first))
      continue;
    const auto node = last_in_scope.find(roots->second + scope.substr(roots->first.size()));
    if (node == last_in_scope.end()) continue;
    const Item& partner = sides.other.items[node->second];
    if (partner.is_free && std::isinf(partner.nearest) && sides.could_pair(i, node->second) &&
        tensor.shape == sides.other.tensor(node->second).shape)
      links_.push_back({.ref = i, .other = node->second, .group = item.kind});
  }
}

void Scopes::complete(std::vector<Link>& links, const Banned& banned) const {
  std::set<std::uint32_t> linked;
  for (const Link& link : links) linked.insert(link.ref);
  for (const Link& link : links_) {
    if (!linked.contains(link.ref) && !banned.contains({link.ref, link.other}))
      links.push_back(link);
  }
}

}  // namespace numcheck::by_value
