#include "formats/catalog/other_files.hpp"

#include "formats/containers/file_kinds.hpp"
#include "formats/containers/raw.hpp"
#include "formats/dump/raw_files.hpp"

namespace numcheck {
namespace {

/// Whether a file of this name holds one tensor, whose name is then known though it is unreadable.
bool holds_one_tensor(const DumpFile& file) {
  const Container* container =
      file.container != nullptr ? file.container : container_by_extension(file.path->path);
  return container != nullptr ? container->holds_one_tensor : has_raw_extension(file.path->path);
}

/// Why a file whose name promises tensors was not recognised; empty if its name does not.
Message explain_unrecognised(const DumpFile& file) {
  const std::string& path = file.path->path;
  const Container* promised = container_by_extension(path);
  const std::string_view remedy = remedy_for_unread_kind(path);
  if (promised == nullptr && remedy.empty()) return "";
  if (file.size == 0) {
    return {"it is empty. Its writer was probably interrupted; dump it again", Remedy::exclude};
  }
  if (promised == nullptr) return fmt::format("this kind of file is not read; {}", remedy);
  return {fmt::format("its name says {} but its contents do not{}; dump or copy it again",
                      promised->name,
                      file.is_document ? " (it holds text: a Git LFS pointer, perhaps)" : ""),
          Remedy::exclude};
}

}  // namespace

void add_unreadable(Dump& dump, const DumpFile& file, Message error, bool has_entries) {
  dump.add(file, {.error = std::move(error)}).whole_file = !holds_one_tensor(file) || has_entries;
}

void account_for_other_files(Dump& dump, const RawOptions& raw) {
  for (const DumpFile& file : dump.files) {
    if (file.claimed || file.container != nullptr || !file.error.empty()) continue;
    const std::string& path = file.path->path;
    const NameHints hints = hints_in_name(path);
    const bool typed_by_name = (hints.explicit_dtype && !file.is_document) ||
                               ((hints.dtype || raw.dtype) && path.ends_with(".dat"));
    // A lone file was named by the user, so a given type applies whatever it looks like.
    const bool forced =
        raw.dtype && dump.files.size() == 1 && container_by_extension(path) == nullptr;
    if (Message error = explain_unrecognised(file); !error.empty() && !forced) {
      add_unreadable(dump, file, std::move(error));
    } else if (forced || has_raw_extension(path) || typed_by_name ||
               (raw.dtype && !file.is_document)) {
      add_raw(dump, file, with_name_hints(raw, file), false);
    } else {
      dump.run.skipped.push_back(
          {.file = path,
           .reason = file.is_document ? Message("not a tensor")
                                      : Message("not a known format", Remedy::type_if_raw)});
    }
  }
}

void assign_opaque_types(Dump& dump, const RawOptions& raw) {
  std::uint64_t assumed = 0;
  const DumpTensor* first = nullptr;
  for (DumpTensor& item : dump.tensors) {
    Tensor& tensor = item.tensor;
    if (tensor.dtype || !tensor.has_values()) continue;
    for (const std::optional<DType> type :
         {hints_in_name(item.file->path->path).dtype, raw.dtype}) {
      if (!tensor.dtype && type && size_of(*type) == item.opaque_size) tensor.dtype = type;
    }
    if (tensor.dtype) continue;
    if (item.opaque_size == 2) {
      tensor.dtype = DType::bf16;
      if (assumed++ == 0) first = &item;
    } else {
      item.tensor.fail({"the file does not record which 1-byte type this is", Remedy::type_fp8});
    }
  }
  if (first != nullptr) {
    dump.run.notes.push_back(
        fmt::format("{}{}: opaque 2-byte values, assumed to be bf16", first->tensor.name,
                    assumed > 1 ? fmt::format(" and {} more", assumed - 1) : ""));
  }
}

}  // namespace numcheck
