#include "formats/dump/dump.hpp"

#include <utility>

namespace numcheck {

DumpTensor tensor_of(const DumpFile& file, Entry entry) {
  DumpTensor added;
  added.file = &file;
  added.key = entry.key;
  added.group = entry.group;
  if (entry.address) added.address = static_cast<std::int64_t>(*entry.address);
  added.in_written_order = entry.in_written_order;
  added.in_list = entry.in_list;
  added.opaque_size = entry.opaque_size;
  added.tensor.file = file.path;
  added.tensor.dtype = entry.dtype;
  added.tensor.shape = entry.shape;
  added.tensor.shape_known = entry.shape_known;
  added.tensor.sharding = entry.sharding;
  added.tensor.flaws_allowed = entry.flaws_allowed;
  added.tensor.location = std::move(entry.location);
  if (!entry.error.empty()) added.tensor.fail(std::move(entry.error));
  return added;
}

void Dump::rearrange() {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    while (tensors[i].destination != i) std::swap(tensors[i], tensors[tensors[i].destination]);
  }
}

TensorsByKey index_by_key(const Dump& dump) {
  TensorsByKey index([&dump](std::size_t i) {
    return FileAndKey{dump.tensors[i].file, dump.tensors[i].key};
  });
  for (std::size_t i = 0; i < dump.tensors.size(); ++i) index.add(i);
  return index;
}

}  // namespace numcheck
