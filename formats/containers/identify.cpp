#include "formats/containers/identify.hpp"

#include "formats/containers/archives.hpp"
#include "formats/containers/file_kinds.hpp"
#include "formats/containers/text/survey.hpp"

namespace numcheck {
namespace {

const FileKind* kind_of_archive(Packed contents) {
  constexpr std::string_view kUnpack = "unpack it and scan what comes out";
  static const FileKind kWithTensors{.name = "an archive with tensors in it", .remedy = kUnpack};
  static const FileKind kWithout{.name = "an archive without tensors", .holds = Holds::no_tensors};
  static const FileKind kLarge{.name = "an archive too large to look through", .remedy = kUnpack};
  static const FileKind kCorrupt{.name = "an archive that is corrupt or cut short",
                                 .remedy = "copy it again"};
  switch (contents) {
    case Packed::tensors: return &kWithTensors;
    case Packed::no_tensors: return &kWithout;
    case Packed::too_large: return &kLarge;
    case Packed::corrupt: return &kCorrupt;
    case Packed::unknown_binary: break;
  }
  return nullptr;
}

}  // namespace

const FileKind* kind_of(const Probe& probe) {
  const std::string& path = probe.path->path;
  if (const FileKind* kind = find_known_kind(path, probe.head)) return kind;
  if (!is_archive(probe.head))
    return has_extension(path, ".tar .tgz") ? kind_of_archive(Packed::corrupt) : nullptr;
  const Packed contents = look_into_archive(probe, member_holds_tensors);
  const bool only_looks_so =
      contents == Packed::corrupt && (has_raw_extension(path) || is_document(probe.head));
  const bool is_misnamed = contents == Packed::no_tensors &&
                           (has_raw_extension(path) || container_by_extension(path) != nullptr);
  return only_looks_so || is_misnamed ? nullptr : kind_of_archive(contents);
}

bool member_holds_tensors(std::string_view name, std::string_view head) {
  if (head.empty() || is_apple_metadata(head)) return false;
  if (const FileKind* kind = find_known_kind(name, head)) return kind->holds == Holds::tensors;
  if (starts_container(head)) return true;
  if (!is_document(head)) return suggests_tensors(name);
  return text::survey_start(name, head, head.size() < Probe::kHeadSize).is_plainly_tensor;
}

}  // namespace numcheck
