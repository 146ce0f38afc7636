#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "numcheck/error.hpp"
#include "numcheck/tensor.hpp"
#include "src/kernels/partial_statistics.hpp"

namespace numcheck {

/// A source that was scanned while its file was being listed.
class ScannedSource final : public Source {
 public:
  ScannedSource(std::shared_ptr<const Source> inner, DType dtype, std::optional<DType> fits,
                const PartialStatistics& stats)
      : inner_(std::move(inner)), dtype_(dtype), fits_(fits), stats_(stats) {}

  [[nodiscard]] Storage storage() const override { return inner_->storage(); }
  [[nodiscard]] std::unique_ptr<Reader> open() const override { return inner_->open(); }

  /// Null unless `tensor` has such a source, and is still read as it was then.
  static const PartialStatistics* stats_of(const Tensor& tensor, std::optional<DType> fits) {
    const auto* source = dynamic_cast<const ScannedSource*>(tensor.source.get());
    const bool holds = source != nullptr && source->dtype_ == tensor.dtype && source->fits_ == fits;
    return holds ? &source->stats_ : nullptr;
  }

 private:
  std::shared_ptr<const Source> inner_;
  DType dtype_;
  std::optional<DType> fits_;
  PartialStatistics stats_;
};

/// Values whose statistics are known: from an earlier look, or from the host on whose disk they
/// lie.
class MeasuredSource final : public Source {
 public:
  /// `inner` is null for another host's.
  MeasuredSource(std::shared_ptr<const Source> inner, std::size_t axes, Statistics statistics)
      : inner_(std::move(inner)), axes_(axes), figures_(std::move(statistics)) {}

  [[nodiscard]] Storage storage() const override {
    return inner_ ? inner_->storage() : Storage{.order = c_order(axes_), .sequential = true};
  }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    if (!inner_) throw Error("its values are on another host");
    return inner_->open();
  }

  static bool has_values(const Tensor& tensor) {
    const auto* source = dynamic_cast<const MeasuredSource*>(tensor.source.get());
    return source == nullptr ? tensor.source != nullptr : source->inner_ != nullptr;
  }

  /// Null unless `tensor` has such a source.
  static const Statistics* statistics_of(const Tensor& tensor) {
    const auto* source = dynamic_cast<const MeasuredSource*>(tensor.source.get());
    return source == nullptr ? nullptr : &source->figures_;
  }

 private:
  std::shared_ptr<const Source> inner_;
  std::size_t axes_;
  Statistics figures_;
};

}  // namespace numcheck
