#include "src/classify/caches.hpp"

#include "src/base/regex.hpp"
#include "src/classify/layers.hpp"

namespace numcheck {
namespace {

bool is_integers_named(const Tensor& tensor, const RE2& pattern) {
  return tensor.dtype && is_integral(*tensor.dtype) &&
         has_match(name_without_hints(tensor), pattern);
}

}  // namespace

bool is_kv_cache(const Tensor& tensor) {
  static const RE2 kCache(
      R"((?i)(^|[./_])(k|v|kv|keys?|values?)_?caches?($|[./_\[\d]))"
      R"(|cache(.*[./_])?(k|v|kv|keys?|values?)($|[./\[]|_?\d))"
      R"(|(^|[./])(past_key_values|past_(k|v|kv|keys?|values?)|present|cache)($|[./\[_]\d))"
      R"(|(^|[./])past_key_values[./])");
  static const RE2 kParameter(R"((weight|bias|kernel|scales?)$)");
  if (tensor.shape.size() < 2 || !tensor.shape_known || is_gradient(tensor.role)) return false;
  // What goes into a module that is named kv_cache is the new keys.
  std::string_view name = tensor.name;
  if (tensor.role == Role::input && name.starts_with(tensor.layer))
    name.remove_prefix(tensor.layer.size());
  return has_match(name, kCache) && !has_match(name, kParameter);
}

bool is_cache_position(const Tensor& tensor) {
  static const RE2 kName(R"((^|[./_])(cache_pos(itions?)?|input_pos)$)");
  return is_integers_named(tensor, kName);
}

bool is_cache_lengths(const Tensor& tensor) {
  static const RE2 kName(
      R"((^|[./])(cache[._]?)?((seq(uence)?|kv|kv_seq|context|cache|cumulative)_?len(gth)?s?)"
      R"(|lengths|cache_index)$)");
  return tensor.shape.size() <= 1 && is_integers_named(tensor, kName);
}

bool is_page_table(const Tensor& tensor) {
  static const RE2 kName(R"((block|page)_?tables?|slot_mapping|kv_indices|cache_batch_idx)");
  return is_integers_named(tensor, kName);
}

}  // namespace numcheck
