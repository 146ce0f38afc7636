#pragma once

#include <memory>
#include <string>
#include <vector>

#include "numcheck/error.hpp"

namespace numcheck {

/// Processes that run the same command. They take the same decisions from the same results, so only
/// the reading is divided. All must make the same calls in the same order.
class Cluster {
 public:
  virtual ~Cluster() = default;
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  /// What each process gave, by rank. Throws Error once any has given up.
  virtual std::vector<std::string> exchange(const std::string& bytes) = 0;
  /// Takes the place of this process's next exchange, which then fails in all the others.
  virtual void give_up(const Message& reason) = 0;
  /// The last exchange, after which no process waits for another.
  virtual void finish() = 0;
  /// The processes that give the same number. All must be done with it before they go on here.
  virtual std::unique_ptr<Cluster> split(int number) = 0;
};

}  // namespace numcheck
