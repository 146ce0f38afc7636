#include "numcheck/error.hpp"

#include <new>

namespace numcheck {

Message current_failure() {
  try {
    throw;
  } catch (const Error& failure) {
    return failure.message();
  } catch (const std::bad_alloc&) {
    return {"out of memory; check that the file is not corrupt", Remedy::fewer_threads};
  } catch (const std::exception& failure) {
    return failure.what();
  }
}

}  // namespace numcheck
