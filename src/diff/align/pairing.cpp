#include "src/diff/align/pairing.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>

#include <fmt/format.h>

#include "numcheck/selection.hpp"
#include "src/diff/align/rewriter.hpp"

namespace numcheck {
namespace {

bool has_one(const Run& run, Label Tensor::*label) {
  return std::ranges::all_of(
      run.tensors, [&](const Tensor& t) { return t.*label == run.tensors.front().*label; });
}

bool is_one_file_of_one_tensor(const Run& run) {
  return run.tensors.size() == 1 && run.names_one_file && !run.filtered;
}

/// A name that a tensor of NEW asks for in REF.
struct MappedName {
  std::size_t other;
  std::string name;
  const MapRule* rule;
};

class Pairer {
 public:
  Pairer(const Run& ref, const Run& other, const DiffOptions& options)
      : ref_(ref),
        other_(other),
        options_(options),
        any_batch_(has_one(ref, &Tensor::batch) && has_one(other, &Tensor::batch)),
        any_rank_(has_one(ref, &Tensor::rank) && has_one(other, &Tensor::rank)),
        taken_by_(ref.tensors.size()) {}

  Pairing run() {
    std::vector<MappedName> mapped_names = map_names();
    if (options_.pair_by_order) {
      pair_by_order(mapped_names);
    } else if (is_one_file_of_one_tensor(ref_) && is_one_file_of_one_tensor(other_)) {
      for (const MappedName& mapped : mapped_names) take(0, mapped);
      mapped_names.clear();
    } else {
      pair_by_name(mapped_names, false);
      if (!mapped_names.empty()) pair_by_name(mapped_names, true);
    }
    for (const MappedName& mapped : mapped_names) {
      if (pairing_.only_in_new.empty() || pairing_.only_in_new.back() != mapped.other)
        pairing_.only_in_new.push_back(mapped.other);
    }
    for (std::size_t i = 0; i < taken_by_.size(); ++i) {
      if (!taken_by_[i]) pairing_.only_in_ref.push_back(i);
    }
    apply_filters();
    const auto weakness = [](const Run& run) { return std::pair(!run.order_trusted, run.order); };
    pairing_.follows_other = weakness(other_) < weakness(ref_);
    std::ranges::stable_sort(pairing_.matches, {},
                             pairing_.follows_other ? &Match::other : &Match::ref);
    return std::move(pairing_);
  }

 private:
  std::vector<MappedName> map_names() {
    const Mapping& mapping = options_.mapping;
    std::vector<Rewriter> renames;
    std::vector<Rewriter> rules;
    renames.reserve(mapping.renames.size());
    rules.reserve(mapping.rules.size());
    for (const Rename& rename : mapping.renames)
      renames.emplace_back(rename.regex, rename.replacement);
    for (const MapRule& rule : mapping.rules)
      rules.emplace_back(rule.regex, rule.ref_name.value_or("\\0"));
    std::vector<bool> used(renames.size() + rules.size());
    std::vector<MappedName> mapped_names;
    for (std::size_t i = 0; i < other_.tensors.size(); ++i) {
      std::string name = other_.tensors[i].name;
      for (std::size_t r = 0; r < renames.size(); ++r)
        used[r] = renames[r].replace_all(name) || used[r];
      const std::size_t before = mapped_names.size();
      for (std::size_t r = 0; r < rules.size(); ++r) {
        if (const std::optional<std::string> wanted = rules[r].replace_whole(name)) {
          mapped_names.push_back({i, *wanted, &mapping.rules[r]});
          used[renames.size() + r] = true;
        }
      }
      if (mapped_names.size() == before) mapped_names.push_back({i, std::move(name), nullptr});
    }
    for (std::size_t r = 0; r < used.size() && !other_.tensors.empty(); ++r) {
      if (used[r]) continue;
      if (r >= renames.size() &&
          mapping.rules[r - renames.size()].sharding.kind != Sharding::Kind::unknown) {
        pairing_.idle_shard_rules.push_back(&mapping.rules[r - renames.size()]);
        continue;
      }
      pairing_.notes.push_back(
          r < renames.size()
              ? fmt::format("the map of '{}' matches no name in NEW", mapping.renames[r].regex)
              : mapping.rules[r - renames.size()].origin +
                    ": the rule matches no whole name in NEW");
    }
    return mapped_names;
  }

  [[nodiscard]] std::pair<Label, Label> pass_of(const Tensor& tensor) const {
    return {any_batch_ ? Label() : tensor.batch, any_rank_ ? Label() : tensor.rank};
  }

  [[nodiscard]] std::string key_of(const Tensor& tensor, std::string name,
                                   bool without_hints) const {
    if (without_hints &&
        name.ends_with(
            std::string_view(tensor.name).substr(tensor.name.size() - tensor.hint_size))) {
      name.erase(name.size() - tensor.hint_size);
    }
    const auto [batch, rank] = pass_of(tensor);
    return fmt::format("{} {} {} {}", batch.value_or(-1), rank.value_or(-1), tensor.call,
                       canonical(std::move(name)));
  }

  /// Leaves in `mapped_names` those that were not granted.
  void pair_by_name(std::vector<MappedName>& mapped_names, bool without_hints) {
    std::unordered_multimap<std::string, std::size_t> places(ref_.tensors.size());
    for (std::size_t i = 0; i < ref_.tensors.size(); ++i) {
      if (!taken_by_[i])
        places.emplace(key_of(ref_.tensors[i], ref_.tensors[i].name, without_hints), i);
    }
    std::erase_if(mapped_names, [&](const MappedName& mapped) {
      auto [place, end] =
          places.equal_range(key_of(other_.tensors[mapped.other], mapped.name, without_hints));
      if (place == end) return false;
      // Both "a/b" and "a.b" may be there.
      const auto same = std::find_if(
          place, end, [&](const auto& p) { return ref_.tensors[p.second].name == mapped.name; });
      take((same == end ? place : same)->second, mapped);
      return true;
    });
  }

  void pair_by_order(std::vector<MappedName>& mapped_names) {
    std::map<std::pair<Label, Label>, std::deque<std::size_t>> queues;
    for (std::size_t i = 0; i < ref_.tensors.size(); ++i)
      queues[pass_of(ref_.tensors[i])].push_back(i);
    std::erase_if(mapped_names, [&](const MappedName& mapped) {
      std::deque<std::size_t>& queue = queues[pass_of(other_.tensors[mapped.other])];
      if (queue.empty()) return false;
      take(queue.front(), mapped);
      queue.pop_front();
      return true;
    });
    if (!ref_.order_certain() || !other_.order_certain()) {
      pairing_.notes.emplace_back(Topic::paired_by_guessed_order);
    }
  }

  void take(std::size_t ref, const MappedName& mapped) {
    const bool shares = mapped.rule != nullptr && !mapped.rule->ref_slice.empty();
    if (taken_by_[ref] && *taken_by_[ref] != mapped.other && !shares) {
      const Tensor& tensor = other_.tensors[mapped.other];
      pairing_.errors.push_back(
          {tensor.file->path, tensor.name,
           fmt::format("it and {} both pair with {}; make the map tell them apart",
                       other_.tensors[*taken_by_[ref]].name, ref_.tensors[ref].name),
           tensor.batch});
    }
    taken_by_[ref] = mapped.other;
    pairing_.matches.push_back({ref, mapped.other, mapped.rule});
  }

  void apply_filters() {
    const auto leaves_out = [&](const Tensor& one, const Tensor& two) {
      const auto matches = [&](const std::string& glob) {
        return glob_matches(glob, one) || glob_matches(glob, two);
      };
      return std::ranges::any_of(options_.exclude, matches) ||
             (!options_.include.empty() && std::ranges::none_of(options_.include, matches));
    };
    const std::vector<Tensor>& a = ref_.tensors;
    const std::vector<Tensor>& b = other_.tensors;
    pairing_.filtered =
        std::erase_if(pairing_.matches,
                      [&](const Match& m) { return leaves_out(a[m.ref], b[m.other]); }) +
            std::erase_if(pairing_.only_in_ref,
                          [&](std::size_t i) { return leaves_out(a[i], a[i]); }) +
            std::erase_if(pairing_.only_in_new,
                          [&](std::size_t i) { return leaves_out(b[i], b[i]); }) >
        0;
  }

  const Run& ref_;
  const Run& other_;
  const DiffOptions& options_;
  bool any_batch_;
  bool any_rank_;
  std::vector<std::optional<std::size_t>> taken_by_;
  Pairing pairing_;
};

}  // namespace

std::string canonical(std::string name) {
  std::ranges::replace(name, '/', '.');
  return name;
}

Pairing pair_runs(const Run& ref, const Run& other, const DiffOptions& options) {
  return Pairer(ref, other, options).run();
}

}  // namespace numcheck
