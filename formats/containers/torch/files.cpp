#include "formats/containers/torch/files.hpp"

#include <algorithm>
#include <unordered_map>

#include "formats/containers/pickle/walk.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace torch {
namespace {

constexpr std::string_view kPickleName = "/data.pkl";

const ZipMember* find_pickle(const std::vector<ZipMember>& members) {
  const auto found = std::ranges::find_if(members, [](const ZipMember& member) {
    return member.name.ends_with(kPickleName) &&
           member.name.find('/') == member.name.size() - kPickleName.size();
  });
  return found == members.end() ? nullptr : &*found;
}

/// After the magic number, the version and the system's description comes the object.
pickle::Pickle read_legacy_object(Cursor& cursor) {
  for (int i = 0; i < 3; ++i) const pickle::Pickle preamble(cursor);
  return pickle::Pickle(cursor);
}

/// Then a list of keys, and for each a count and the values.
Storages read_legacy_storages(const pickle::Pickle& object, Cursor& cursor) {
  std::unordered_map<std::string_view, std::string_view> classes;
  for (const pickle::Node& node : object.nodes()) {
    const std::vector<pickle::Value>& id = node.arguments.items();
    if (node.kind == pickle::Node::Kind::persistent && id.size() >= 5)
      classes.try_emplace(id[2].text(), id[1].text());
  }
  Storages storages;
  const pickle::Pickle keys(cursor);
  Message failure;
  for (const pickle::Value key : keys.root().items()) {
    try {
      if (failure.empty()) {
        const std::size_t size = storage_element_size(classes[key.text()]);
        storages.ranges.emplace(key.text(),
                                cursor.skip(checked_product(cursor.number<std::uint64_t>(), size)));
        continue;
      }
    } catch (const Error& error) {
      failure = error.message();
    }
    storages.errors.emplace(key.text(), failure);
  }
  return storages;
}

}  // namespace

bool is_zip_file(const std::vector<ZipMember>& members) { return find_pickle(members) != nullptr; }

void list_zip(const ByteRange& archive, const std::vector<ZipMember>& members, Listing& listing) {
  const ZipMember& object = *find_pickle(members);
  const std::string folder = object.name.substr(0, object.name.find('/') + 1);
  Storages storages;
  Storages constants;
  const ZipMember* script_constants = nullptr;
  for (const ZipMember& member : members) {
    if (!member.name.starts_with(folder)) continue;
    const std::string name = member.name.substr(folder.size());
    if (name == "constants.pkl") script_constants = &member;
    if (name == "byteorder" && member.size == 3) storages.big_endian = constants.big_endian = true;
    if (!name.starts_with("data/") && !name.starts_with("constants/")) continue;
    Storages& owner = name.starts_with("data/") ? storages : constants;
    const std::string key = name.substr(name.find('/') + 1);
    try {
      owner.ranges.emplace(key, open_zip_member(archive, member));
    } catch (const Error& failure) {
      owner.errors.emplace(key, failure.message());
    }
  }
  const auto list = [&](const ZipMember& member, const pickle::WalkOptions& options) {
    Cursor cursor(open_zip_member(archive, member), "the pickle");
    pickle::list_tensors(pickle::Pickle(cursor), options, listing);
  };
  list(object, {.storages = &storages});
  if (script_constants != nullptr)
    list(*script_constants, {.key = "constants", .storages = &constants});
}

bool is_legacy_file(std::string_view head) {
  return (head.starts_with('\x80') &&
          contains(head.substr(0, 24), "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19")) ||
         head.starts_with("L119547037146038801333356");
}

void list_legacy(const ByteRange& file, Listing& listing) {
  Cursor cursor(file, "the torch.save file");
  const pickle::Pickle object = read_legacy_object(cursor);
  const Storages storages = read_legacy_storages(object, cursor);
  pickle::list_tensors(object, {.storages = &storages}, listing);
  if (storages.errors.empty() && cursor.remaining() > 0) {
    throw Error(
        "{} bytes follow the first object, and were not read; give each torch.save its own file",
        cursor.remaining());
  }
}

std::pair<ByteRange, std::string> read_embedded_storage(const ByteRange& file) {
  Cursor cursor(file, "the storage");
  const pickle::Pickle object = read_legacy_object(cursor);
  const Storages storages = read_legacy_storages(object, cursor);
  if (storages.ranges.size() != 1) pickle::throw_malformed("a storage is missing");
  return {storages.ranges.begin()->second, std::string(object.root().arguments().at(1).text())};
}

Entry read_lone_tensor(const ByteRange& file) {
  const std::vector<ZipMember> members = read_zip_directory(file);
  Listing listing;
  if (is_zip_file(members)) list_zip(file, members, listing);
  if (listing.entries.size() != 1)
    throw Error("its data is not one saved tensor; copy or save it again");
  if (!listing.entries.front().error.empty()) throw Error(listing.entries.front().error);
  return std::move(listing.entries.front());
}

}  // namespace torch

// Its zip files are told from .npz by their members, and its legacy files are pickles.
const Container kTorch = {"torch.save", ".pt .pth .ckpt", [](const Probe&) { return false; },
                          nullptr};

}  // namespace numcheck
