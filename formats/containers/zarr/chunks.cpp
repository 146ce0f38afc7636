#include "formats/containers/zarr/chunks.hpp"

#include <utility>

#include "formats/containers/zarr/names.hpp"
#include "formats/store/cursor.hpp"
#include "src/base/text.hpp"

namespace numcheck::zarr {
namespace {

/// An entry of a shard's index.
struct Place {
  std::uint64_t offset, size;
};

std::optional<ByteRange> chunk_at(Place place, const ByteRange& shard) {
  if (place.offset == UINT64_MAX && place.size == UINT64_MAX) return std::nullopt;
  if (checked_sum(place.offset, place.size) > shard.size)
    throw truncated("a chunk", place.offset + place.size, shard.size);
  return ByteRange{shard.bytes, shard.offset + place.offset, place.size};
}

}  // namespace

Chunks::Chunks(std::shared_ptr<const KeyValueStore> store, std::string prefix, ArrayMetadata array)
    : store_(std::move(store)),
      prefix_(std::move(prefix)),
      array_(std::move(array)),
      grid_(array_.shape) {
  for (std::size_t axis = 0; axis < grid_.size(); ++axis) {
    if (grid_[axis] > 0) grid_[axis] = (grid_[axis] - 1) / array_.chunk_shape[axis] + 1;
  }
}

std::string Chunks::key_of(const Shape& position) const {
  std::string key = array_.keys_start_with_c ? "c" : "";
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    if (!key.empty()) key += array_.separator;
    key += std::to_string(position[axis] / (array_.shard ? array_.shard->chunks[axis] : 1));
  }
  return key.empty() ? "0" : key;
}

std::optional<Shape> Chunks::first_chunk_at(std::string_view key) const {
  const std::vector<std::string_view> parts = split(key, array_.separator);
  if (parts.size() < grid_.size()) return std::nullopt;
  Shape position(grid_.size());
  for (std::size_t axis = 0; axis < grid_.size(); ++axis) {
    const auto number = parse_natural(parts[parts.size() - grid_.size() + axis]);
    if (!number) return std::nullopt;
    position[axis] =
        static_cast<std::uint64_t>(*number) * (array_.shard ? array_.shard->chunks[axis] : 1);
    if (position[axis] >= grid_[axis]) return std::nullopt;
  }
  if (key_of(position) != key) return std::nullopt;
  return position;
}

ByteRange Chunks::index_of(const ByteRange& shard) const {
  const std::uint64_t size =
      checked_sum(checked_product(element_count(array_.shard->chunks), sizeof(Place)),
                  array_.shard->index_has_checksum ? sizeof(std::uint32_t) : 0);
  if (size > shard.size) throw truncated("its index", size, shard.size);
  return {shard.bytes, shard.offset + (array_.shard->index_at_start ? 0 : shard.size - size), size};
}

std::optional<ByteRange> Chunks::find(const Shape& position) const {
  std::optional<ByteRange> value = store_->find(prefix_ + key_of(position));
  if (!value || !array_.shard) return value;
  const Shard& shard = *array_.shard;
  std::uint64_t entry = 0;
  for (const std::size_t axis : shard.order)
    entry = entry * shard.chunks[axis] + position[axis] % shard.chunks[axis];
  const std::string place =
      value->bytes->open()->read(index_of(*value).offset + entry * sizeof(Place), sizeof(Place));
  return chunk_at(load_little<Place>(place, 0), *value);
}

std::uint64_t Chunks::count_in_shard(const std::string& key, const Shape& first) const {
  const Shard& shard = *array_.shard;
  const std::optional<ByteRange> value = store_->find(prefix_ + key);
  if (!value) return 0;
  const ByteRange index = index_of(*value);
  Cursor cursor(shard.index_has_checksum ? without_crc32c(index) : index, "its index");
  std::uint64_t present = 0;
  for (std::uint64_t entry = 0; cursor.remaining() > 0; ++entry) {
    bool counts = chunk_at(cursor.number<Place>(), *value).has_value();
    std::uint64_t rest = entry;
    for (std::size_t i = shard.order.size(); i-- > 0;) {
      const std::size_t axis = shard.order[i];
      counts = counts && rest % shard.chunks[axis] < grid_[axis] - first[axis];
      rest /= shard.chunks[axis];
    }
    if (counts) ++present;
  }
  return present;
}

Chunks::Census Chunks::take_census() const {
  Census census{.absent = count()};
  store_->list(prefix_, [&](std::string_view key) {
    if (!is_chunk_key(key)) return;
    const std::optional<Shape> first = first_chunk_at(key);
    if (!first) return void(++census.strays);
    try {
      census.absent -= array_.shard ? count_in_shard(std::string(key), *first) : 1;
    } catch (const Error& failure) {
      throw Error(failure.message().at(fmt::format("shard {}", key)));
    }
  });
  return census;
}

}  // namespace numcheck::zarr
