#include "formats/containers/onnx/meant_infinities.hpp"

#include <cmath>
#include <set>

namespace numcheck::onnx {
namespace {

using Names = std::set<std::string_view>;

/// A larger tensor is left to the rule for attention masks.
constexpr std::uint64_t kMostValues = 1 << 22;

bool passes_on(const Node& node, std::size_t input) {
  static const Names kOperators = {"Cast",    "CastLike", "Concat",    "Expand",   "Flatten",
                                   "Gather",  "Identity", "Neg",       "Reshape",  "Slice",
                                   "Squeeze", "Tile",     "Transpose", "Unsqueeze"};
  return (input == 0 || node.op_type == "Concat") && kOperators.contains(node.op_type);
}

bool ignores_values(const Node& node, std::size_t input) {
  return node.op_type == "Shape" || node.op_type == "Size" ||
         (node.op_type == "CastLike" && input == 1);
}

/// Whether the input is only compared, or put in the place of other values. What a loop or a
/// function does with it is not followed.
bool selects(const Node& node, std::size_t input) {
  static const Names kAnyInput = {
      "Equal", "Greater", "GreaterOrEqual", "Less",  "LessOrEqual",     "Loop",     "Max",
      "Min",   "Scan",    "Trilu",          "Where", "ScatterElements", "ScatterND"};
  static const Names kLaterInputs = {"Clip", "NonMaxSuppression", "Pad"};
  const bool is_call = !node.domain.empty() && !node.domain.starts_with("ai.onnx") &&
                       !node.domain.starts_with("com.microsoft");
  return is_call || kAnyInput.contains(node.op_type) ||
         (input > 0 && kLaterInputs.contains(node.op_type));
}

/// Whether the input may be a mask that is added to scores.
bool adds(const Node& node) { return node.op_type == "Add" || node.op_type.ends_with("Attention"); }

/// Whether it holds Inf, no NaN, and at most one finite value, as no learned weight does. One that
/// `is_added` must be a matrix of 0 and -Inf, as an optimizer leaves when it folds a causal mask.
bool is_infinite_fill(const Entry& entry, bool is_added, std::uint64_t& budget) {
  if (!entry.location || !is_float(*entry.dtype) || (is_added && entry.shape.size() < 2))
    return false;
  const std::uint64_t count = element_count(entry.shape);
  if (count == 0 || count > std::min(kMostValues, budget)) return false;
  budget -= count;
  bool has_inf = false, is_fill = true;
  std::optional<Number> finite;
  const std::shared_ptr<const Source> source = entry.source();
  try {
    source->open()->read({Shape(entry.shape.size()), entry.shape}, [&](const std::byte* values) {
      for (std::size_t i = 0; i < count && is_fill; ++i) {
        const Number value = load_value(*entry.dtype, values, i);
        if (std::isinf(value)) {
          has_inf = true;
          is_fill = !is_added || value < 0;
        } else {
          if (!finite) finite = value;
          is_fill = *finite == value;
        }
      }
    });
  } catch (const Error&) {
    return false;  // It fails again when it is measured, and is reported then.
  }
  return has_inf && is_fill && (!is_added || finite == Number{0});
}

std::size_t id_of(std::string_view name) { return std::hash<std::string_view>()(name); }

}  // namespace

void MeantInfinities::add_use(ValueId value, Use use) {
  Use& known = uses_[value];
  known = std::max(known, use);
}

void MeantInfinities::add_node(const Node& node) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (ignores_values(node, i)) continue;
    if (passes_on(node, i) && !node.outputs.empty()) {
      passed_on_.emplace_back(id_of(node.inputs[i]), id_of(node.outputs[0]));
    } else if (selects(node, i)) {
      add_use(id_of(node.inputs[i]), Use::selects);
    } else {
      add_use(id_of(node.inputs[i]), adds(node) ? Use::adds : Use::computes);
    }
  }
}

void MeantInfinities::add_constant(std::size_t entry, std::string_view value) {
  constants_.emplace_back(entry, id_of(value));
}

void MeantInfinities::add_attribute(std::size_t entry, const Node& node,
                                    std::string_view attribute) {
  // Old versions of Clip and Pad took as attributes what are now their later inputs.
  if (selects(node, 1) || attribute == "mask_filter_value") bounds_.push_back(entry);
}

void MeantInfinities::allow(std::vector<Entry>& entries) {
  // Bounds the time that listing takes, however many tensors share their data.
  std::uint64_t budget = 64 * kMostValues;
  for (auto pair = passed_on_.rbegin(); pair != passed_on_.rend(); ++pair)
    add_use(pair->first, uses_[pair->second]);
  for (const auto& [entry, value] : constants_) {
    const Use use = uses_[value];
    if (use == Use::selects || use == Use::adds)
      entries[entry].flaws_allowed = is_infinite_fill(entries[entry], use == Use::adds, budget);
  }
  for (const std::size_t entry : bounds_)
    entries[entry].flaws_allowed = is_infinite_fill(entries[entry], false, budget);
}

}  // namespace numcheck::onnx
