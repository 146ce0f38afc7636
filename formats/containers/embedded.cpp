#include "formats/containers/embedded.hpp"

#include <algorithm>

#include "formats/containers/npy.hpp"
#include "formats/containers/npz.hpp"
#include "formats/containers/torch/files.hpp"
#include "formats/containers/torch/tensors.hpp"
#include "src/base/regex.hpp"

namespace numcheck {
namespace {

/// Counts the files within files that this thread is in.
class Nesting {
 public:
  Nesting() {
    // Enough for a state in a gzipped checkpoint. Each level can multiply the work.
    constexpr int kDeepest = 3;
    if (depth == kDeepest)
      throw Error("saved files are nested beyond the limit of {}; save it by itself", kDeepest);
    ++depth;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth; }

 private:
  static inline thread_local int depth = 0;
};

bool starts_pickle(std::string_view head) {
  // Protocols 0 and 1 have no magic, but start by making a container and remembering it.
  static const RE2 kStart(R"(^(\x80[\x02-\x05][(c\]})\x95]|\([dl]p[01]\n|[\]}]q[\x00\x01]|)"
                          R"(c(numpy|torch|jax|copy_reg|collections)[\w.]*(\n|$)))",
                          RE2::Latin1);
  return has_match(head, kStart);
}

void list_by_content(const ByteRange& file, Listing& listing) {
  const std::string head =
      file.bytes->open()->read(file.offset, std::min<std::uint64_t>(file.size, kEmbeddedHeadSize));
  if (head.starts_with(kNpyMagic)) return list_npy(file, head, "", listing);
  if (torch::is_legacy_file(head)) return torch::list_legacy(file, listing);
  if (!looks_like_zip(head)) return list_pickles(file, false, listing);
  const std::vector<ZipMember> members = read_zip_directory(file);
  if (torch::is_zip_file(members)) return torch::list_zip(file, members, listing);
  for (const ZipMember& member : members) list_npz_member(file, member, listing);
}

void merge(Listing& inner, const std::string& key, Listing& listing) {
  const auto prefix = [&](std::string& own) { own = own.empty() ? key : key + "." + own; };
  for (Entry& entry : inner.entries) {
    prefix(entry.key);
    listing.entries.push_back(std::move(entry));
  }
  for (SkippedKey& skipped : inner.skipped) {
    prefix(skipped.key);
    listing.skipped.push_back(std::move(skipped));
  }
  for (const Message& note : inner.notes) listing.notes.push_back(note.at(key));
}

}  // namespace

bool starts_saved_file(std::string_view head) {
  return head.starts_with(kNpyMagic) || looks_like_zip(head) || torch::is_legacy_file(head) ||
         starts_pickle(head);
}

void list_saved_file(const ByteRange& file, const std::string& key, Listing& listing) {
  const Nesting nesting;
  if (key.empty()) return list_by_content(file, listing);
  Listing inner;
  try {
    list_by_content(file, inner);
  } catch (const Error&) {
    merge(inner, key, listing);
    throw;
  }
  merge(inner, key, listing);
}

void list_pickles(const ByteRange& file, bool from_paddle, Listing& listing) {
  Cursor cursor(file, "the pickle");
  // pickle.dump may have been called many times on one file.
  for (std::size_t number = 0; cursor.remaining() > 0; ++number) {
    const pickle::Pickle pickle(cursor);
    const bool alone = number == 0 && cursor.remaining() == 0;
    torch::list_tensors(
        pickle, {.key = alone ? "" : std::to_string(number), .from_paddle = from_paddle}, listing);
  }
}

}  // namespace numcheck
