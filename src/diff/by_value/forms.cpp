#include "src/diff/by_value/forms.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "src/diff/align/rearrange.hpp"
#include "src/diff/by_value/constants.hpp"
#include "src/diff/by_value/proposals.hpp"

namespace numcheck::by_value {
namespace {

/// A row whose values are their own positions. Rearranged, it shows where each value comes from.
class Positions final : public Source {
 public:
  [[nodiscard]] Storage storage() const override { return {.order = {0}}; }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Counter>();
  }

 private:
  class Counter final : public Reader {
   public:
    void read(const Box& box, UseBytes use) override {
      std::vector<std::uint64_t> positions(box.extent[0]);
      std::iota(positions.begin(), positions.end(), box.offset[0]);
      use(reinterpret_cast<const std::byte*>(positions.data()));
    }
  };
};

View positions_in(const Shape& shape) {
  return View{std::make_shared<Positions>(), DType::u64, {element_count(shape)}}.reshaped(shape);
}

/// Short runs, one in each stretch of the view. Their starts are scattered, so that they do not all
/// fall on the same channels.
Places places_of(const View& positions) {
  Places places{element_count(positions.shape)};
  const View row = positions.reshaped({places.count});
  const std::unique_ptr<Reader> reader = row.source->open();
  const bool takes_all = places.count <= kSampleSize;
  const std::uint64_t runs = takes_all ? 1 : kSampleRuns;
  const std::uint64_t length = takes_all ? places.count : kRunLength;
  const std::uint64_t stretch = places.count / runs;
  places.at.resize(runs * length);
  for (std::uint64_t run = 0; run < runs; ++run) {
    const std::uint64_t start = run * stretch + hash_of(run + 1, run) % (stretch - length + 1);
    reader->read({{start}, {length}}, [&](const std::byte* values) {
      std::memcpy(&places.at[run * length], values, length * sizeof(std::uint64_t));
    });
  }
  return places;
}

}  // namespace

const Places* Forms::whole(std::uint64_t count) {
  const Places*& known = whole_[count];
  if (known == nullptr) known = &*places_.insert(places_of(positions_in({count}))).first;
  return known;
}

const Form* Forms::make(const Rearrangement& steps, const Shape& ref, const Shape& other,
                        bool splits_ref) {
  std::map<std::string, Form>& made = made_[{ref, other}];
  const std::string key = to_string(steps);
  if (const auto known = made.find(key); known != made.end()) return &known->second;
  Form form{.steps = steps, .splits_ref = splits_ref};
  // The shapes that are left before any interleaving is undone.
  View a = positions_in(ref), b = positions_in(other);
  rearrange({steps.reshape, steps.permute, steps.slice, steps.ref_slice}, a, b);
  const bool is_interleaved = steps.interleave != 0 || steps.ref_interleave != 0;
  form.steps.any_shape = is_interleaved ? a.shape != b.shape
                                        : without_unit_axes(a.shape) != without_unit_axes(b.shape);
  a = positions_in(ref);
  b = positions_in(other);
  rearrange(form.steps, a, b);
  form.text = key;
  form.ref = &*places_.insert(places_of(a)).first;
  form.other = &*places_.insert(places_of(b)).first;
  return &made.emplace(key, std::move(form)).first->second;
}

const Form* Forms::plain(const Shape& ref, const Shape& other) {
  return element_count(ref) == element_count(other) ? make({}, ref, other) : nullptr;
}

const std::vector<const Form*>& Forms::between(const Shape& ref, const Shape& other) {
  const auto [place, is_new] = between_.try_emplace({ref, other});
  std::vector<const Form*>& forms = place->second;
  if (!is_new) return forms;
  for (const Proposal& proposal : propose_forms(ref, other)) {
    const Form* form = make(proposal.steps, ref, other, proposal.splits_ref);
    const auto is_same = [&](const Form* known) {
      return known->ref == form->ref && known->other == form->other;
    };
    if (std::ranges::none_of(forms, is_same)) forms.push_back(form);
  }
  return forms;
}

}  // namespace numcheck::by_value
