#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "src/base/key_index.hpp"

namespace numcheck {

/// The items 0, 1, 2... in groups, each in rising order.
class Groups {
 public:
  using Members = std::span<const std::uint32_t>;

  /// `numbers` gives each item's group, from 0 to `count` - 1.
  Groups(std::vector<std::uint32_t> numbers, std::size_t count)
      : numbers_(std::move(numbers)), starts_(count + 1), members_(numbers_.size()) {
    for (const std::uint32_t number : numbers_) ++starts_[number];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (std::size_t item = numbers_.size(); item-- > 0;) {
      members_[--starts_[numbers_[item]]] = static_cast<std::uint32_t>(item);
    }
  }

  [[nodiscard]] std::size_t size() const { return starts_.size() - 1; }
  [[nodiscard]] Members operator[](std::size_t group) const {
    return Members(members_).subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }
  [[nodiscard]] std::size_t number_of(std::size_t item) const { return numbers_[item]; }
  /// The group that `item` is in.
  [[nodiscard]] Members of(std::size_t item) const { return (*this)[numbers_[item]]; }

 private:
  std::vector<std::uint32_t> numbers_, starts_, members_;
};

/// For a loop from the last member to the first.
inline auto backwards(Groups::Members members) {
  struct Reversed {
    Groups::Members members;

    [[nodiscard]] auto begin() const { return members.rbegin(); }
    [[nodiscard]] auto end() const { return members.rend(); }
  };
  return Reversed{members};
}

/// Whether groups are numbered in the order of their first items or of their last.
enum class GroupOrder : std::uint8_t { by_first, by_last };

template <class KeyOf>
Groups group_by(std::size_t count, const KeyOf& key_of, GroupOrder order = GroupOrder::by_first) {
  const bool backwards = order == GroupOrder::by_last;
  std::vector<std::uint32_t> numbers(count);
  std::uint32_t groups = 0;
  {
    KeyIndex<decltype(key_of(0))> index(key_of);
    for (std::size_t step = 0; step < count; ++step) {
      const std::size_t item = backwards ? count - 1 - step : step;
      const std::size_t met = index.add(item);
      numbers[item] = met == item ? groups++ : numbers[met];
    }
  }
  for (std::uint32_t& number : numbers) number = backwards ? groups - 1 - number : number;
  return {std::move(numbers), groups};
}

}  // namespace numcheck
