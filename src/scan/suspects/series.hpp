#pragma once

// Each tensor's size over the batches.

#include <cmath>
#include <optional>
#include <vector>

#include "numcheck/scan.hpp"

namespace numcheck {

/// In the order in which a batch makes them.
enum class Quantity : std::uint8_t { weight, activation, loss, gradient };

/// How many points show what is usual for a tensor.
inline constexpr std::size_t kLeastHistory = 3;
/// Within this factor of its usual size, a tensor is as it was.
inline constexpr double kAsUsual = 2;

/// Sizes are compared on a log scale, where a factor is a difference.
inline double level_of(double size) { return std::log(size); }
inline double size_at(double level) { return std::exp(level); }

/// One tensor on one rank, in the batches where it is finite and not all zero.
struct Series {
  struct Point {
    std::size_t tensor;  ///< A position in Run::tensors.
    std::int64_t batch;
    double level;
  };

  Quantity quantity = Quantity::activation;
  /// A healthy tensor may rise to this level from however small a start.
  double ordinary = 0;
  std::vector<Point> points;

  /// These cover the points from `begin` up to `end`, of which there must be one.
  [[nodiscard]] double highest(std::size_t begin, std::size_t end) const;
  [[nodiscard]] double median(std::size_t begin, std::size_t end) const;
  /// How far it often falls from one point to the next, which neither a rise nor one spike adds to.
  [[nodiscard]] double noise(std::size_t begin, std::size_t end) const;
  /// From a point where it is high: its highest point until it is back near the level `usual`, and
  /// the point where it is, or else the number of points.
  struct Course {
    std::size_t peak, back;
  };
  [[nodiscard]] Course follow(std::size_t from, double usual) const;
  [[nodiscard]] double batches_between(std::size_t from, std::size_t to) const {
    return static_cast<double>(points[to].batch) - static_cast<double>(points[from].batch);
  }
  /// How many points lie in batches up to and including `batch`.
  [[nodiscard]] std::size_t count_until(std::int64_t batch) const;
};

/// The series of a run, up to the batch of its first NaN or +Inf. Each is made on demand.
class RunSeries {
 public:
  explicit RunSeries(const ScanReport& report);

  [[nodiscard]] std::size_t size() const { return groups_.size(); }
  /// Without points if its size says nothing of the model's health, or hardly changes.
  [[nodiscard]] Series operator[](std::size_t number) const;
  [[nodiscard]] bool has_loss() const { return !losses_.empty(); }
  /// The main loss on that rank, or else on another.
  [[nodiscard]] std::optional<Series> loss(Label rank) const;
  /// The tensor in every batch that has it, whatever its values.
  [[nodiscard]] std::vector<std::size_t> all_batches_of(std::size_t tensor) const;
  /// Whether a NaN or +Inf ends the series.
  [[nodiscard]] bool ends_badly() const { return end_ < report_.run.tensors.size(); }

 private:
  void find_losses();
  [[nodiscard]] Series make(std::size_t number) const;

  const ScanReport& report_;
  /// The tensors from here on are left out.
  std::size_t end_;
  Groups groups_;
  /// For each tensor. NaN where it gives no point.
  std::vector<float> levels_;
  /// Of the largest gradient in the first batches that have any.
  double gradient_level_ = -HUGE_VAL;
  /// Numbers of series, in rising order.
  std::vector<std::size_t> losses_;
};

}  // namespace numcheck
