#include "formats/containers/zarr/nodes.hpp"

#include <set>
#include <utility>

#include "formats/containers/zarr/array.hpp"
#include "formats/containers/zarr/names.hpp"
#include "src/base/paths.hpp"
#include "src/base/text.hpp"
#include "src/core/meant_values.hpp"

namespace numcheck::zarr {
namespace {

void list_attributes(Document& document, const std::string& node, Listing& listing) {
  if (document.has_attributes) listing.skipped.push_back({node, "attributes that are no tensors"});
  for (auto& attribute : document.bad_attributes) {
    const std::string key = attributes_of(node) + "." + attribute.first;
    if (names_log(attribute.first)) {
      listing.notes.emplace_back(key + " has NaN or Inf, though a log and not a tensor");
      continue;
    }
    listing.add(key, [&](Entry& entry) {
      const auto numbers = std::make_shared<const std::vector<double>>(std::move(attribute.second));
      const std::string_view bytes(reinterpret_cast<const char*>(numbers->data()),
                                   numbers->size() * sizeof(double));
      entry.dtype = DType::f64;
      if (numbers->size() > 1) entry.shape = {numbers->size()};
      entry.location =
          dense_array(memory_range(bytes, numbers), entry.shape, element_of(DType::f64));
    });
  }
}

}  // namespace

bool list_node(const std::shared_ptr<const KeyValueStore>& store, const std::string& key,
               Listing& listing) {
  const std::string prefix(folder_of(key));
  const std::string node = prefix.substr(0, prefix.rfind('/'));
  const std::optional<ByteRange> bytes = store->find(key);
  if (!bytes) throw Error("it was removed while it was being read; scan it again");
  Document document = read_document(std::string_view(key).substr(prefix.size()), *bytes);
  if (document.array || !document.entry.error.empty()) {
    listing.add(node, [&](Entry& entry) {
      entry = std::move(document.entry);
      entry.key = node;
      if (!document.array) return;
      Chunks chunks(store, prefix, std::move(*document.array));
      const Chunks::Census census = chunks.take_census();
      if (census.strays > 0) {
        listing.skipped.push_back(
            {node, counted(census.strays, "chunk") + " outside the array's shape"});
      }
      entry.location = location_of(array_source(std::move(chunks), census.absent));
    });
  } else if (document.is_array) {
    listing.skipped.push_back({node, "not numeric"});
  }
  list_attributes(document, node, listing);
  for (const std::string& array : document.consolidated) {
    if (store->find(prefix + array)) continue;
    throw Error(Remedy::exclude,
                "it lists {}, which is not there; copy the whole store, or consolidate its "
                "metadata again",
                array);
  }
  return document.is_array;
}

void list_store(const std::shared_ptr<const KeyValueStore>& store, Listing& listing,
                KeyValueStore::Visit other_key) {
  std::set<std::string, std::less<>> arrays;
  store->list("", [&](std::string_view key) {
    if (!is_zarr_document(key)) return;
    try {
      if (list_node(store, std::string(key), listing)) arrays.emplace(enclosing_folder(key));
    } catch (const Error& failure) {
      arrays.emplace(enclosing_folder(key));
      listing.add_error(std::string(key), failure.message());
    }
  });
  const auto is_array = [&](std::string_view prefix) { return arrays.contains(prefix); };
  store->list("", [&](std::string_view key) {
    if (!is_zarr_document(key) && !is_chunk_of(key, is_array)) other_key(key);
  });
}

}  // namespace numcheck::zarr
