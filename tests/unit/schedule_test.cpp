#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include <doctest/doctest.h>

#include "numcheck/error.hpp"
#include "src/base/parallel_algorithms.hpp"
#include "src/engine/schedule.hpp"
#include "src/engine/tiling.hpp"

namespace numcheck::test {
namespace {

struct Trail {
  std::vector<std::uint64_t> pieces;

  void merge(const Trail& other) {
    pieces.insert(pieces.end(), other.pieces.begin(), other.pieces.end());
  }
  void serialize(auto& archive) { archive(pieces); }
};

std::size_t run(const std::vector<JobSize>& jobs, const Compute& compute,
                Schedule<Trail>::RunPiece run_piece, Schedule<Trail>::Finish finish) {
  return Schedule<Trail>::run(
      jobs.size(), [&](std::size_t job) { return jobs[job]; }, compute, run_piece, finish);
}

}  // namespace

TEST_CASE("pieces merge in order, and a failure stays with its job") {
  std::vector<Outcome<Trail>> outcomes(3);
  run(
      {{.pieces = 40}, {.pieces = 40}, {.pieces = 1}}, {.threads = 8},
      [](std::size_t job, std::uint64_t piece, gpu::Batcher*, Trail& into) {
        if (piece % 7 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
        if (job == 1 && piece >= 14) throw Error("piece {}", piece);
        into = {{piece}};
      },
      [&](std::size_t job, Outcome<Trail>&& outcome) {
        outcomes[job] = std::move(outcome);
        return std::optional<std::size_t>();
      });
  CHECK(std::get<Trail>(outcomes[0]).pieces.size() == 40);
  CHECK(std::ranges::is_sorted(std::get<Trail>(outcomes[0]).pieces));
  CHECK(std::get<Message>(outcomes[1]) == Message("piece 14"));
  CHECK(std::get<Trail>(outcomes[2]).pieces.size() == 1);
}

TEST_CASE("a job ends at its first failure, and the next is done whole") {
  std::vector<std::uint64_t> started(2);
  std::vector<Outcome<Trail>> outcomes(2);
  run(
      {{.pieces = 1000}, {.pieces = 20}}, {.threads = 1},
      [&](std::size_t job, std::uint64_t piece, gpu::Batcher*, Trail& into) {
        ++started[job];
        if (job == 0 && piece >= 3) throw Error("piece {}", piece);
        into = {{piece}};
      },
      [&](std::size_t job, Outcome<Trail>&& outcome) {
        outcomes[job] = std::move(outcome);
        return std::optional<std::size_t>();
      });
  CHECK(started == std::vector<std::uint64_t>{4, 20});
  CHECK(std::get<Message>(outcomes[0]) == Message("piece 3"));
  CHECK(std::get<Trail>(outcomes[1]).pieces.size() == 20);
}

TEST_CASE("the earliest failure is reported, though a later one came sooner") {
  std::atomic<bool> later_failed = false;
  Outcome<Trail> found;
  run(
      {{.pieces = 100}}, {.threads = 2},
      [&](std::size_t, std::uint64_t piece, gpu::Batcher*, Trail& into) {
        if (piece == 5) {
          later_failed = true;
          throw Error("later");
        }
        // Bounded, since a build without OpenMP has one thread.
        for (int i = 0; piece == 2 && !later_failed && i < 1000; ++i)
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (piece == 2) throw Error("earlier");
        into = {{piece}};
      },
      [&](std::size_t, Outcome<Trail>&& outcome) {
        found = std::move(outcome);
        return std::optional<std::size_t>();
      });
  CHECK(std::get<Message>(found) == Message("earlier"));
}

TEST_CASE("the earliest stop wins, and later jobs are not started") {
  std::size_t started = 0;
  const std::size_t wanted = run(
      std::vector<JobSize>(100), {.threads = 1},
      [&](std::size_t, std::uint64_t, gpu::Batcher*, Trail&) { ++started; },
      [](std::size_t job, Outcome<Trail>&&) {
        return job >= 5 ? std::optional(job + 2) : std::nullopt;
      });
  CHECK(wanted == 8);
  CHECK(started == 8);
}

TEST_CASE("a sort on any number of threads is the stable sort") {
  std::vector<std::pair<int, int>> items;
  items.reserve(20'011);
  for (int i = 0; i < 20'011; ++i) items.emplace_back(i * 7919 % 101, i);
  auto expected = items;
  std::ranges::sort(expected);
  for (const int threads : {1, 2, 3, 5, 6, 64}) {
    auto sorted = items;
    parallel_stable_sort(sorted, threads, [](auto a, auto b) { return a.first < b.first; });
    CHECK(sorted == expected);
  }
}

TEST_CASE("a tiling covers each element once") {
  const Shape shape = {5, 7, 3};
  for (const AxisOrder& order : {c_order(3), fortran_order(3)}) {
    for (const std::uint64_t budget : {1, 4, 20, 1000}) {
      const Tiling tiling(shape, order, grow_tile({2, 1, 1}, shape, order, budget));
      std::vector<int> visits(element_count(shape));
      for (std::uint64_t i = 0; i < tiling.size(); ++i) {
        const Box box = tiling[i];
        CHECK(element_count(box.extent) <= std::max<std::uint64_t>(budget, 2));
        for (std::uint64_t flat = 0; flat < element_count(box.extent); ++flat) {
          ++visits.at(dot(box.offset, c_strides(shape)) +
                      dot(unravel(flat, box.extent), c_strides(shape)));
        }
      }
      CHECK(std::ranges::count(visits, 1) == 105);
    }
  }
}

}  // namespace numcheck::test
