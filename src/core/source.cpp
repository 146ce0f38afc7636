#include "numcheck/source.hpp"

namespace numcheck {
namespace {

class OneSource final : public Store {
 public:
  explicit OneSource(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  [[nodiscard]] std::shared_ptr<const Source> array_at(std::uint64_t /*offset*/,
                                                       const Shape& /*shape*/,
                                                       std::size_t /*size*/) const override {
    return source_;
  }

 private:
  std::shared_ptr<const Source> source_;
};

}  // namespace

Location location_of(std::shared_ptr<const Source> source) {
  return {std::make_shared<const OneSource>(std::move(source))};
}

}  // namespace numcheck
