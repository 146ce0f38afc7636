#include "formats/containers/torch/checkpoint.hpp"

#include <map>
#include <unordered_map>

#include "formats/containers/torch/files.hpp"
#include "src/base/text.hpp"
#include "src/core/joined.hpp"

namespace numcheck {
namespace torch {
namespace {

using pickle::Value;

class CheckpointReader {
 public:
  CheckpointReader(Value root, std::string folder) : folder_(std::move(folder)) {
    const std::vector<Value>& places = root.find("storage_data").items();
    for (std::size_t i = 0; i + 1 < places.size(); i += 2) {
      places_[places[i].find("fqn").text()].emplace_back(places[i].find("offset"), places[i + 1]);
    }
  }

  void describe(std::string_view name, Value metadata, Entry& entry) {
    entry.shape = metadata.find("size").shape();
    std::vector<Chunk> chunks;
    for (const auto& [offset, place] : places_[name]) {
      Entry part = read_lone_tensor(locate(place));
      if (!part.dtype || (entry.dtype && entry.dtype != part.dtype))
        throw Error("its chunks differ in type; save it again");
      entry.dtype = part.dtype;
      chunks.push_back({{offset.shape(), part.shape}, part.source()});
    }
    entry.location = location_of(
        joined(std::move(chunks), entry.shape, size_of(entry.dtype.value_or(DType::u8))));
  }

 private:
  ByteRange locate(Value place) {
    const std::string name(place.find("relative_path").text());
    if (!place.find("transform_descriptors").items().empty() || name.ends_with(".safetensors")) {
      throw Error(
          "its chunks are compressed or in safetensors form, which is not read; convert the "
          "checkpoint with dcp_to_torch_save");
    }
    if (contains(name, "/")) pickle::throw_malformed("a chunk lies in another folder");
    try {
      if (!files_.contains(name)) {
        const auto path = std::make_shared<const FilePath>(FilePath{folder_ + name, name});
        files_[name] = {file_bytes(path), 0,
                        static_cast<std::uint64_t>(File(path->path).status().st_size)};
      }
      const ByteRange& file = files_[name];
      ByteRange range{file.bytes, place.find("offset").natural(), place.find("length").natural()};
      if (checked_sum(range.offset, range.size) > file.size)
        throw truncated("a chunk", range.offset + range.size, file.size);
      return range;
    } catch (const Error& failure) {
      throw Error(failure.message().at(name));
    }
  }

  std::string folder_;
  std::unordered_map<std::string_view, std::vector<std::pair<Value, Value>>> places_;
  std::map<std::string, ByteRange> files_;
};

}  // namespace

bool is_checkpoint_metadata(Value root) {
  return root.callee().starts_with("torch.distributed.") &&
         root.callee().ends_with(".metadata.Metadata");
}

void list_checkpoint(Value root, const std::string& path, Listing& listing) {
  CheckpointReader reader(root, path.substr(0, path.rfind('/') + 1));
  const std::vector<Value>& items = root.find("state_dict_metadata").items();
  for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
    const std::string name(items[i].text());
    if (items[i + 1].callee().ends_with("BytesStorageMetadata")) {
      listing.skipped.push_back({name, "not a tensor"});
    } else {
      listing.add(name, [&](Entry& entry) { reader.describe(name, items[i + 1], entry); });
    }
  }
}

}  // namespace torch

// Many zip files end to end, which only the metadata can tell apart.
const Container kCheckpointPart = {
    "torch.distributed.checkpoint", ".distcp",
    [](const Probe& probe) { return probe.path->path.ends_with(".distcp"); },
    [](const Probe&, Listing&) {}};

}  // namespace numcheck
