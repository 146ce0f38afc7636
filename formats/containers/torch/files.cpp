#include "formats/containers/torch/files.hpp"

#include <algorithm>

#include "formats/containers/torch/tensors.hpp"
#include "src/base/text.hpp"

namespace numcheck::torch {
namespace {

constexpr std::string_view kPickleName = "/data.pkl";

const ZipMember* find_pickle(const std::vector<ZipMember>& members) {
  const auto found = std::ranges::find_if(members, [](const ZipMember& member) {
    return member.name.ends_with(kPickleName) &&
           member.name.find('/') == member.name.size() - kPickleName.size();
  });
  return found == members.end() ? nullptr : &*found;
}

}  // namespace

bool is_zip_file(const std::vector<ZipMember>& members) { return find_pickle(members) != nullptr; }

void list_zip(const ByteRange& archive, const std::vector<ZipMember>& members, Listing& listing,
              const std::string& root_key) {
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
  const auto list = [&](const ZipMember& member, const PickleOptions& options) {
    Cursor cursor(open_zip_member(archive, member), "the pickle");
    list_tensors(pickle::Pickle(cursor), options, listing);
  };
  list(object, {.key = root_key, .storages = &storages});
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
  list_tensors(object, {.storages = &storages}, listing);
  if (storages.errors.empty() && cursor.remaining() > 0) {
    throw Error(
        "{} bytes follow the first object, and were not read; give each torch.save its own file",
        cursor.remaining());
  }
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

}  // namespace numcheck::torch
