#include "formats/dump/raw_files.hpp"

#include "formats/containers/raw.hpp"

namespace numcheck {

DumpTensor& add_raw(Dump& dump, const DumpFile& file, const RawOptions& raw, bool may_share_file) {
  Listing listing;
  listing.add("", [&](Entry& entry) { describe_raw(file.all(), raw, may_share_file, entry); });
  DumpTensor& item = dump.add(file, std::move(listing.entries.front()));
  item.is_raw = true;
  return item;
}

RawOptions with_name_hints(RawOptions given, const DumpFile& file) {
  NameHints hints = hints_in_name(file.path->path);
  if (hints.explicit_dtype || !given.dtype) given.dtype = hints.dtype;
  if (!hints.shape || !given.dtype) return given;
  // Without a type beside it, the 3x3 of conv_3x3.bin is a shape only if it fits the file.
  auto bytes = static_cast<Number>(size_of(*given.dtype));
  for (const std::uint64_t extent : *hints.shape) bytes *= extent;
  if (hints.dtype || (!given.shape && bytes + given.offset == file.size))
    given.shape = std::move(hints.shape);
  return given;
}

}  // namespace numcheck
