#include "formats/catalog/other_files.hpp"

#include <unordered_set>

#include "formats/containers/file_kinds.hpp"
#include "formats/containers/known_files.hpp"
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

/// Why a file that is known to hold tensors was not read; empty if it is not known to.
Message explain_unread(const DumpFile& file) {
  const std::string& path = file.path->path;
  const Container* promised = container_by_extension(path);
  const bool is_packed = strip_archive_extension(path) != path && suggests_tensors(path);
  if (promised == nullptr && file.kind == nullptr && !is_packed) return "";
  if (file.size == 0) {
    return {"it is empty. Its writer was probably interrupted; dump it again", Remedy::exclude};
  }
  const bool is_as_promised =
      promised != nullptr && file.kind != nullptr && has_extension(path, file.kind->extensions);
  if (file.kind != nullptr && !is_as_promised) return file.kind->explain();
  if (promised == nullptr) return {"it was not read; decompress it first", Remedy::exclude};
  return {fmt::format("its name says {} but its contents do not{}; dump or copy it again",
                      promised->name, file.is_document ? " (it holds text)" : ""),
          Remedy::exclude};
}

void add_unknown(Dump& dump, const DumpFile& file, bool must_be_read) {
  if (file.is_document)
    return dump.run.skipped.push_back({.file = file.path->path, .reason = "not a tensor"});
  // The summary counts the skipped files that have this remedy.
  Message reason("not a known format", Remedy::type_if_raw);
  if (must_be_read) return add_unreadable(dump, file, std::move(reason));
  dump.run.skipped.push_back({.file = file.path->path, .reason = std::move(reason)});
}

/// NumPy has no bf16 or fp8, so their bits are often saved as integers.
void retype_integers(Dump& dump, DType type) {
  if (!is_float(type) || size_of(type) > 2) return;
  std::uint64_t retyped = 0;
  const Tensor* first = nullptr;
  for (DumpTensor& item : dump.tensors) {
    Tensor& tensor = item.tensor;
    if (!tensor.has_values() || !tensor.dtype || !is_integral(*tensor.dtype) ||
        tensor.dtype == DType::boolean || item.is_raw || item.listed_at ||
        !has_extension(item.file->path->path, ".npy .npz")) {
      continue;
    }
    if (size_of(*tensor.dtype) == size_of(type)) {
      tensor.dtype = type;
      tensor.statistics = {};
      if (retyped++ == 0) first = &tensor;
    } else if (tensor.dtype == DType::u8 && dump.tensors.size() == 1) {
      tensor.fail(fmt::format("its u8 values cannot be read as {}; save them as .view(np.uint16)",
                              name_of(type)));
    }
  }
  if (first == nullptr) return;
  dump.run.notes.push_back(fmt::format("{}{}: integers, read as the bits of {}", first->name,
                                       retyped > 1 ? fmt::format(" and {} more", retyped - 1) : "",
                                       name_of(type)));
}

}  // namespace

void add_unreadable(Dump& dump, const DumpFile& file, Message error, bool has_entries) {
  dump.add(file, {.error = std::move(error)}).whole_file = !holds_one_tensor(file) || has_entries;
}

void account_for_other_files(Dump& dump, const std::vector<std::string>& named,
                             const OpenOptions& options) {
  const RawOptions& raw = options.raw;
  const std::unordered_set<std::string_view> given(named.begin(), named.end());
  for (const DumpFile& file : dump.files) {
    if (file.claimed || file.container != nullptr || !file.error.empty()) continue;
    const std::string& path = file.path->path;
    const NameHints hints = hints_in_name(path);
    const bool typed_by_name = (hints.explicit_dtype && !file.is_document) ||
                               ((hints.dtype || raw.dtype) && path.ends_with(".dat"));
    // A lone file was named by the user, so a given type applies whatever it looks like, unless
    // that would read a known format's own header as values.
    const bool forced = raw.dtype && dump.files.size() == 1 &&
                        container_by_extension(path) == nullptr &&
                        (file.kind == nullptr || raw.offset > 0);
    const bool must_be_read = options.strict || given.contains(path);
    const bool may_be_raw = raw.dtype || hints.dtype;
    if (file.kind != nullptr && file.kind->holds == Holds::anything && !must_be_read &&
        !may_be_raw) {
      dump.run.skipped.push_back({.file = path, .reason = std::string(file.kind->name)});
    } else if (Message error = explain_unread(file); !error.empty() && !forced) {
      add_unreadable(dump, file, std::move(error));
    } else if (forced || has_raw_extension(path) || typed_by_name ||
               (raw.dtype && !file.is_document)) {
      add_raw(dump, file, with_name_hints(raw, file), false);
    } else {
      add_unknown(dump, file, must_be_read);
    }
  }
}

void assign_opaque_types(Dump& dump, const RawOptions& raw) {
  if (raw.dtype) retype_integers(dump, *raw.dtype);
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
