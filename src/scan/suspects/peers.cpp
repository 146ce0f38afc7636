#include "src/scan/suspects/peers.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/classify/kinds.hpp"

namespace numcheck {
namespace {

using Ranked = std::vector<std::pair<Number, std::size_t>>;

/// The entries less one, which need not be among them.
class Without {
 public:
  Without(const Ranked& entries, const Ranked::value_type& left_out) : entries_(entries) {
    const auto at = std::ranges::lower_bound(entries, left_out);
    gap_ = at != entries.end() && *at == left_out ? at - entries.begin() : entries.size();
  }

  [[nodiscard]] std::size_t size() const { return entries_.size() - (gap_ < entries_.size()); }
  const auto& operator[](std::size_t i) const { return entries_[i + (i >= gap_)]; }
  [[nodiscard]] const auto& median() const { return (*this)[size() / 2]; }

 private:
  const Ranked& entries_;
  std::size_t gap_;
};

Number rms_of(const Statistics& statistics) {
  if (statistics.count.value_or(0) == 0) return kUnknown;
  if (!is_known(statistics.l2)) return std::hypot(statistics.mean, statistics.std);
  return statistics.l2 / std::sqrt(static_cast<Number>(*statistics.count));
}

struct SiblingKey {
  PassId pass;
  Name pattern;
  std::uint32_t call = 0;
  Part part = Part::activation;

  bool operator==(const SiblingKey&) const = default;
  [[nodiscard]] std::size_t hash() const { return hash_of(pass.hash(), pattern, call, part); }
};

}  // namespace

Number typical_size(const Statistics& statistics) {
  const Number rms = rms_of(statistics);
  return is_known(rms) ? rms : statistics.abs_max;
}

Number zero_share_of(const Statistics& statistics) {
  if (!statistics.zero || statistics.count.value_or(0) == 0) return kUnknown;
  return static_cast<Number>(*statistics.zero) / *statistics.count;
}

const Kinship& Peers::kinship(std::size_t tensor) {
  const auto [known, is_new] = kinships_.try_emplace(tensors_[tensor].name);
  if (is_new) known->second = kinship_of(tensors_[tensor]);
  return known->second;
}

Peers::Ranking Peers::rank(Groups::Members members) const {
  Ranking ranking;
  for (const std::size_t i : members) {
    if (!ranking.last || natural_compare(tensors_[i].name, tensors_[*ranking.last].name) > 0)
      ranking.last = i;
    const Statistics statistics = *tensors_[i].statistics;
    if (!(statistics.abs_max > 0)) continue;
    ranking.varying += varies(statistics) ? 1 : 0;
    ranking.by_size.emplace_back(typical_size(statistics), i);
    if (has_many_subnormals(statistics)) ranking.with_subnormals.insert(i);
    if (statistics.zero) ranking.by_zero_share.emplace_back(zero_share_of(statistics), i);
  }
  std::ranges::sort(ranking.by_size);
  std::ranges::sort(ranking.by_zero_share);
  return ranking;
}

Usual Peers::usual_in(const Ranking& ranking, std::size_t left_out, const Statistics& its) {
  const Without sizes(ranking.by_size, {typical_size(its), left_out});
  if (sizes.size() == 0) return {};
  const Without shares(ranking.by_zero_share, {zero_share_of(its), left_out});
  return {sizes.size(),
          ranking.varying > (varies(its) ? 1U : 0U),
          sizes.median().second,
          sizes.median().first,
          sizes[0].first,
          shares.size() > 0 ? shares.median().first : kUnknown,
          ranking.with_subnormals.size() - ranking.with_subnormals.count(left_out)};
}

Usual Peers::siblings_of(std::size_t tensor) {
  if (kinship(tensor).pattern.empty()) return {};
  if (!siblings_) {
    siblings_ = group_by(tensors_.size(), [&](std::size_t i) {
      const Name pattern = kinship(i).pattern;
      return SiblingKey{tensors_[i].pass(), pattern, tensors_[i].call, part_of(tensors_[i])};
    });
  }
  const auto [known, is_new] = sibling_rankings_.try_emplace(siblings_->number_of(tensor));
  if (is_new) known->second = rank(siblings_->of(tensor));
  if (kinship(tensor).in_sequence && known->second.last == tensor) return {};
  return usual_in(known->second, tensor, *tensors_[tensor].statistics);
}

Groups::Members Peers::pass_of(std::size_t tensor) {
  if (!passes_) passes_ = group_by(tensors_.size(), [&](auto i) { return tensors_[i].pass(); });
  return passes_->of(tensor);
}

Usual Peers::others_beside(std::size_t tensor, Part part) {
  const auto [known, is_new] = part_rankings_.try_emplace({tensors_[tensor].pass(), part});
  if (is_new) {
    std::vector<std::uint32_t> members;
    std::ranges::copy_if(pass_of(tensor), std::back_inserter(members), [&](std::size_t i) {
      return holds_floats(tensors_[i]) && part_of(tensors_[i]) == part && !is_adapter(tensors_[i]);
    });
    known->second = rank(members);
  }
  return usual_in(known->second, tensor, *tensors_[tensor].statistics);
}

const Life& Peers::life_of(std::size_t tensor) {
  if (!lives_)
    lives_ = group_by(tensors_.size(), [&](auto i) { return tensors_[i].id().in_any_batch(); });
  const auto [known, is_new] = known_lives_.try_emplace(lives_->number_of(tensor));
  Life& life = known->second;
  if (!is_new) return life;
  life.batches = lives_->of(tensor);
  for (const std::size_t i : life.batches) {
    const Statistics statistics = *tensors_[i].statistics;
    if (!life.first_nonzero && tensors_[i].batch && statistics.abs_max > 0) life.first_nonzero = i;
    if (!tensors_[i].batch || !varies(statistics)) continue;
    if (!life.first_varied) life.first_varied = i;
    life.last_varied = i;
    ++life.times_varied;
  }
  return life;
}

std::optional<std::size_t> Peers::in_frame_of(std::size_t tensor, Role role,
                                              std::string_view name) {
  // A layer's own tensors are few. This bounds the search where a whole model is one frame.
  constexpr std::size_t kMostLookedAt = 16;
  if (!frames_) frames_ = frames_of(tensors_);
  const Groups::Members frame = frames_->of(tensor);
  for (const std::size_t i : frame.first(std::min(frame.size(), kMostLookedAt))) {
    const Tensor& other = tensors_[i];
    if (i != tensor && other.role == role && holds_floats(other) &&
        (name.empty() || own_name(other) == name)) {
      return i;
    }
  }
  return std::nullopt;
}

std::optional<std::size_t> Peers::forward_input_of(std::size_t gradient) {
  if (!inputs_) {
    inputs_.emplace([&tensors = tensors_](std::size_t i) { return tensors[i].frame(); });
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (tensors_[i].role == Role::input && holds_floats(tensors_[i])) inputs_->add(i);
    }
  }
  FrameId forward = tensors_[gradient].frame();
  forward.backward = false;
  return inputs_->find(forward);
}

std::string Peers::describe(const Usual& usual) const {
  const Tensor& example = tensors_[usual.example];
  const std::string_view size = is_known(rms_of(*example.statistics)) ? "an RMS" : "an abs max";
  if (usual.count == 1) return fmt::format("{} has {} of {:.2g}", example.name, size, usual.size);
  return fmt::format("{} others like {} have {} near {:.2g}", usual.count, example.name, size,
                     usual.size);
}

}  // namespace numcheck
