#include "formats/dump/dump.hpp"

#include <utility>

namespace numcheck {

DumpTensor& Dump::add(const DumpFile& file, Entry entry) {
  DumpTensor& added = found.emplace_back();
  added.file = &file;
  added.key = std::move(entry.key);
  added.group = entry.group;
  added.address = entry.address;
  added.in_written_order = entry.in_written_order;
  added.in_list = entry.in_list;
  added.opaque_size = entry.opaque_size;
  added.tensor.file = file.path;
  added.tensor.dtype = entry.dtype;
  added.tensor.shape = std::move(entry.shape);
  added.tensor.shape_known = entry.shape_known;
  added.tensor.sharding = entry.sharding;
  added.tensor.source = std::move(entry.source);
  if (!entry.error.empty()) fail(added, std::move(entry.error));
  return added;
}

void fail(DumpTensor& found, Message message) {
  found.tensor.source = nullptr;
  found.tensor.recorded = nullptr;
  found.tensor.error = std::make_shared<const Message>(std::move(message));
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }

}  // namespace numcheck
