#include "src/diff/by_value/align.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/diff/by_value/by_place.hpp"
#include "src/diff/by_value/by_scope.hpp"
#include "src/diff/by_value/choose_forms.hpp"
#include "src/diff/by_value/constants.hpp"
#include "src/diff/by_value/likenesses.hpp"
#include "src/diff/by_value/look_alikes.hpp"
#include "src/diff/by_value/rules.hpp"

namespace numcheck {
namespace {

using namespace by_value;

class Aligner {
 public:
  Aligner(Sides& sides, Precision precision)
      : sides_(sides),
        precision_(precision),
        likenesses_(find_likenesses(sides)),
        templates_(sides, likenesses_, sides.ref.items.size()),
        scopes_(sides, likenesses_) {}

  Alignment run() {
    link_and_veto();
    result_.related = std::ranges::count_if(
        links_, [](const Link& link) { return !link.is_given && link.distance <= kRelated; });
    if (const std::optional<Link> link = link_at_break(sides_, links_, likenesses_, banned_)) {
      links_.push_back(*link);
      result_.notes.emplace_back(fmt::format(
          "nothing in NEW is like {}, and the runs differ from there on, so it was paired by its "
          "place and size with {}",
          sides_.ref.tensor(link->ref).name, sides_.other.tensor(link->other).name));
    }
    for (const Link& link : link_remaining_results(sides_, links_, likenesses_))
      links_.push_back(link);
    for (const Link& link : link_remaining_weights(sides_, links_)) links_.push_back(link);
    leave_out_look_alikes();
    std::ranges::stable_sort(links_, {}, &Link::ref);
    write_rules(sides_, links_, result_.rules, result_.templates);
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool is_banned(const Link& link) const {
    return banned_.contains({link.ref, link.other});
  }

  /// A tensor that loses its partner to a veto may get another from the next best template.
  void link_and_veto() {
    constexpr int kMostRounds = 6;
    for (int round = 0; round < kMostRounds; ++round) {
      links_ = templates_.apply(banned_);
      scopes_.complete(links_, banned_);
      for (const Link& link : sides_.named) {
        if (!is_banned(link)) links_.push_back(link);
      }
      std::ranges::stable_sort(links_, {}, &Link::ref);
      choose_forms(sides_, links_);
      const std::vector<Link> vetoed = find_look_alikes(sides_, links_, likenesses_, precision_);
      if (vetoed.empty()) break;
      for (const Link& link : vetoed) banned_.emplace(link.ref, link.other);
      look_alikes_.insert(look_alikes_.end(), vetoed.begin(), vetoed.end());
    }
    // One name in two shapes that no form explains stays a pair, which diverges.
    std::erase_if(links_,
                  [&](const Link& link) { return is_banned(link) || link.form == nullptr; });
  }

  void leave_out_look_alikes() {
    std::vector<bool> is_settled(sides_.ref.items.size());
    for (const Link& link : links_) is_settled[link.ref] = true;
    std::vector<Link> left_out;
    for (Link link : look_alikes_) {
      if (is_settled[link.ref]) continue;
      is_settled[link.ref] = true;
      left_out.push_back(link);
      link.form = nullptr;
      if (link.basis == PairedBy::name) links_.push_back(link);
    }
    if (left_out.empty()) return;
    const Link& first = *std::ranges::min_element(left_out, {}, &Link::ref);
    result_.notes.emplace_back(fmt::format(
        "left unpaired as look-alikes, which differ though the tensors after them agree: {}, such "
        "as {} against {}",
        counted(left_out.size(), "tensor"), sides_.ref.tensor(first.ref).name,
        sides_.other.tensor(first.other).name));
  }

  Sides& sides_;
  Precision precision_;
  std::vector<Link> likenesses_;
  Templates templates_;
  Scopes scopes_;
  Banned banned_;
  std::vector<Link> links_, look_alikes_;
  Alignment result_;
};

}  // namespace

Alignment align_by_value(const Run& ref, const Run& other, const Pairing& by_name,
                         const DiffOptions& options, int threads) {
  Sides sides(ref, other, by_name, options.mapping, threads);
  const std::optional<Precision> stated = std::max(ref.precision, other.precision);
  return Aligner(sides, options.precision.value_or(stated.value_or(Precision::f32))).run();
}

}  // namespace numcheck
