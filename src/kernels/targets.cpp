#include <fmt/format.h>
#include <fmt/ranges.h>

#include "numcheck/compute.hpp"
#include "numcheck/error.hpp"
#include "src/base/text.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/kernels/targets.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

namespace numcheck::HWY_NAMESPACE {

std::int64_t this_target() { return HWY_TARGET; }

}  // namespace numcheck::HWY_NAMESPACE

#if HWY_ONCE
namespace numcheck {
namespace {

HWY_EXPORT(this_target);

/// Highway's names, but for those that few people would recognise.
std::string target_name(std::int64_t target) {
  if (target == HWY_SCALAR || target == HWY_EMU128) return "scalar";
  std::string name = to_lower(hwy::TargetName(target));
  return name.starts_with("avx3") ? "avx512" + name.substr(4) : name;
}

/// Taken once, before any choice narrows it.
const std::vector<std::int64_t>& available_targets() {
  static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const std::int64_t target : available_targets()) names.push_back(target_name(target));
  return names;
}

std::string current_simd_target() { return target_name(HWY_DYNAMIC_DISPATCH(this_target)()); }

void use_simd_target(std::string_view name) {
  const std::string wanted = to_lower(name);
  for (const std::int64_t target : available_targets()) {
    if (wanted == "auto" || wanted == target_name(target) ||
        wanted == to_lower(hwy::TargetName(target))) {
      hwy::SetSupportedTargetsForTest(target);
      return;
    }
  }
  throw Error("this CPU or build has no SIMD target '{}'; choose from auto, {}", name,
              fmt::join(simd_targets(), ", "));
}

}  // namespace numcheck
#endif
