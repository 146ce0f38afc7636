#include "src/diff/by_value/likenesses.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "src/base/parallel.hpp"
#include "src/classify/kinds.hpp"
#include "src/diff/by_value/sketch_index.hpp"

namespace numcheck::by_value {
namespace {

/// An item, sampled for some form.
struct Variant {
  std::uint32_t item;
  const Places* places;
};

/// The items of one shape.
struct Shelf {
  Shape shape;
  std::vector<std::uint32_t> items;
  /// Where to sample them, in the order in which the forms were met.
  std::vector<const Places*> places;

  void sample_at(const Places* more) {
    if (std::ranges::count(places, more) == 0) places.push_back(more);
  }
};

/// The free items that are further than kSettled from any other, the commonest shapes first.
std::vector<Shelf> shelves_of(const Offer& offer) {
  std::map<Shape, std::vector<std::uint32_t>> by_shape;
  for (std::uint32_t i = 0; i < offer.items.size(); ++i) {
    if (offer.items[i].is_free && offer.items[i].nearest > kSettled)
      by_shape[offer.shape(i)].push_back(i);
  }
  std::vector<Shelf> shelves;
  shelves.reserve(by_shape.size());
  for (auto& [shape, items] : by_shape) shelves.push_back({shape, std::move(items)});
  // Of shapes that are equally common, the later ones are nearer the result.
  std::ranges::sort(shelves, std::greater{}, [](const Shelf& shelf) {
    return std::pair(shelf.items.size(), shelf.items.back());
  });
  shelves.resize(std::min(shelves.size(), kShapesTried));
  return shelves;
}

std::vector<Variant> variants_of(const std::vector<Shelf>& shelves, std::size_t at_each_end) {
  std::vector<Variant> variants;
  for (const Shelf& shelf : shelves) {
    for (std::size_t i = 0; i < shelf.items.size(); ++i) {
      if (std::min(i, shelf.items.size() - 1 - i) >= at_each_end) continue;
      for (const Places* places : shelf.places) variants.push_back({shelf.items[i], places});
    }
  }
  return variants;
}

class Search {
 public:
  explicit Search(Sides& sides) : sides_(sides) {}

  std::vector<Link> run() {
    match(as_they_are(sides_.ref, sides_.other), as_they_are(sides_.other, sides_.ref));
    // Every form is tried on a few tensors of each shape, and those that fit some on all.
    match_rearranged(kTensorsTried, [](const Form*) { return true; });
    std::set<const Form*> proven;
    for (const Link& link : mutual_nearest()) {
      if (!link.form->text.empty()) proven.insert(link.form);
    }
    if (!proven.empty())
      match_rearranged(SIZE_MAX, [&](const Form* form) { return proven.contains(form); });
    return mutual_nearest();
  }

 private:
  std::vector<Variant> as_they_are(const Offer& offer, const Offer& facing) {
    std::set<std::uint64_t> counts;
    for (std::uint32_t i = 0; i < facing.items.size(); ++i) {
      if (facing.items[i].is_free) counts.insert(element_count(facing.shape(i)));
    }
    std::vector<Variant> variants;
    for (std::uint32_t i = 0; i < offer.items.size(); ++i) {
      const std::uint64_t count = element_count(offer.shape(i));
      if (offer.items[i].is_free && counts.contains(count))
        variants.push_back({i, sides_.forms.whole(count)});
    }
    return variants;
  }

  void match_rearranged(std::size_t at_each_end, FunctionRef<bool(const Form*)> is_tried) {
    std::vector<Shelf> ref = shelves_of(sides_.ref);
    std::vector<Shelf> other = shelves_of(sides_.other);
    for (Shelf& a : ref) {
      for (Shelf& b : other) {
        for (const Form* form : sides_.forms.between(a.shape, b.shape)) {
          if (!is_tried(form)) continue;
          a.sample_at(form->ref);
          b.sample_at(form->other);
        }
      }
    }
    match(variants_of(ref, at_each_end), variants_of(other, at_each_end));
  }

  /// Reads the variants, and sorts those that can tell tensors apart by their size.
  std::map<std::uint64_t, std::vector<Variant>> read(Offer& offer,
                                                     const std::vector<Variant>& variants) const {
    for (const Variant& each : variants)
      offer.samples.want(offer.items[each.item].tensor, each.places);
    offer.samples.read(sides_.threads);
    std::map<std::uint64_t, std::vector<Variant>> by_count;
    for (const Variant& each : variants) {
      if (offer.sample(each.item, each.places).tells_apart)
        by_count[each.places->count].push_back(each);
    }
    return by_count;
  }

  void match(const std::vector<Variant>& ref, const std::vector<Variant>& other) {
    const auto wanted = read(sides_.ref, ref);
    for (const auto& [count, offered] : read(sides_.other, other)) {
      if (wanted.contains(count)) match_same_size(wanted.at(count), offered);
    }
  }

  void match_same_size(const std::vector<Variant>& wanted, const std::vector<Variant>& offered) {
    std::vector<Sketch> sketches(offered.size());
    parallel_for(offered.size(), sides_.threads, [&](std::size_t i) {
      sketches[i] = sketch_of(sides_.other.sample(offered[i].item, offered[i].places));
    });
    const SketchIndex index(std::move(sketches));
    std::vector<std::vector<std::pair<Variant, double>>> related(wanted.size());
    parallel_for(wanted.size(), sides_.threads, [&](std::size_t i) {
      const Sample& sample = sides_.ref.sample(wanted[i].item, wanted[i].places);
      const double limit =
          holds_floats(sides_.ref.tensor(wanted[i].item)) ? related_within(sample.finite) : 0;
      for (const std::uint32_t k : index.nearest(sketch_of(sample))) {
        const double apart =
            distance(sample, sides_.other.sample(offered[k].item, offered[k].places));
        if (apart <= limit && sides_.could_pair(wanted[i].item, offered[k].item))
          related[i].emplace_back(offered[k], apart);
      }
    });
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      for (const auto& [variant, apart] : related[i]) add(wanted[i], variant, apart);
    }
  }

  const Form* form_of(const Variant& ref, const Variant& other) {
    const Shape &a = sides_.ref.shape(ref.item), &b = sides_.other.shape(other.item);
    const auto fits = [&](const Form* form) {
      return form != nullptr && form->ref == ref.places && form->other == other.places;
    };
    if (const Form* plain = sides_.forms.plain(a, b); fits(plain)) return plain;
    const std::vector<const Form*>& forms = sides_.forms.between(a, b);
    const auto found = std::ranges::find_if(forms, fits);
    return found == forms.end() ? nullptr : *found;
  }

  void add(const Variant& ref, const Variant& other, double apart) {
    const Form* form = form_of(ref, other);
    if (form == nullptr) return;
    links_.push_back({ref.item, other.item, form, apart});
    // The other parts of a fused tensor are still to be found.
    if (!form->splits_ref)
      sides_.ref.items[ref.item].nearest = std::min(sides_.ref.items[ref.item].nearest, apart);
    if (form->steps.slice.empty())
      sides_.other.items[other.item].nearest =
          std::min(sides_.other.items[other.item].nearest, apart);
  }

  [[nodiscard]] std::vector<Link> mutual_nearest() const {
    using Part = std::pair<std::uint32_t, const Places*>;
    const auto ref_part = [](const Link& link) {
      return Part(link.ref, link.form->splits_ref ? link.form->ref : nullptr);
    };
    const auto other_part = [](const Link& link) {
      return Part(link.other, link.form->steps.slice.empty() ? nullptr : link.form->other);
    };
    std::vector<Link> links = links_;
    std::ranges::stable_sort(links, {}, &Link::distance);
    std::map<Part, double> ref_best, other_best;
    std::set<std::pair<std::uint32_t, std::uint32_t>> seen;
    std::vector<Link> kept;
    for (const Link& link : links) {
      const double for_ref = ref_best.try_emplace(ref_part(link), link.distance).first->second;
      const double for_other =
          other_best.try_emplace(other_part(link), link.distance).first->second;
      const double best = std::min({for_ref, for_other, sides_.ref.items[link.ref].nearest,
                                    sides_.other.items[link.other].nearest});
      if (link.distance <= best && seen.emplace(link.ref, link.other).second) kept.push_back(link);
    }
    std::ranges::sort(kept, {}, [](const Link& link) { return std::pair(link.ref, link.other); });
    // A single part of REF is no fused projection, but a wrong token or half of the logits.
    std::map<std::uint32_t, std::set<const Places*>> parts;
    for (const Link& link : kept) {
      if (link.form->splits_ref) parts[link.ref].insert(link.form->ref);
    }
    std::erase_if(kept, [&](const Link& link) {
      return link.form->splits_ref && parts[link.ref].size() < 2;
    });
    return kept;
  }

  Sides& sides_;
  std::vector<Link> links_;
};

}  // namespace

std::vector<Link> find_likenesses(Sides& sides) { return Search(sides).run(); }

}  // namespace numcheck::by_value
