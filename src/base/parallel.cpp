#include "src/base/parallel.hpp"

#include <atomic>
#include <exception>
#include <mutex>

namespace numcheck {

void parallel_for(std::size_t count, [[maybe_unused]] int threads,
                  FunctionRef<void(std::size_t)> work) {
  std::atomic<std::size_t> next = 0;
  std::exception_ptr failure;
  std::mutex failure_mutex;
#pragma omp parallel num_threads(threads) if (count > 1)
  {
    try {
      for (std::size_t item = 0; (item = next++) < count;) work(item);
    } catch (...) {
      next = count;
      const std::lock_guard lock(failure_mutex);
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace numcheck
