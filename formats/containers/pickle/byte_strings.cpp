#include "formats/containers/pickle/byte_strings.hpp"

#include <algorithm>
#include <utility>

#include "formats/codecs/text_encodings.hpp"
#include "formats/containers/pickle/arrays.hpp"
#include "formats/containers/pickle/saved_files.hpp"
#include "src/base/text.hpp"

namespace numcheck::pickle {
namespace {

/// Protocol 2, which torch.save uses, writes bytes as text that can only be read from its start.
/// A file in such text is decoded into memory, up to this much for a pickle.
constexpr std::uint64_t kMostDecoded = 32 << 20;
/// Many tensors may be views of the same bytes.
constexpr std::uint64_t kMostHeld = 256 << 20;

/// The node that has the contents, which several spellings may share. Null if there is none.
Node* contents_of(Value value) {
  const bool is_encoded = value.callee() == "_codecs.encode" && !value.arguments().items().empty();
  if (is_encoded) value = value.arguments().at(0);
  return as(value, is_encoded ? Node::Kind::text : Node::Kind::bytes) != nullptr ? value.node
                                                                                 : nullptr;
}

std::string head_of(const ByteRange& range) {
  return range.bytes->open()->read(range.offset,
                                   std::min<std::uint64_t>(range.size, kEmbeddedHeadSize));
}

/// Python 2 pickled its strings as bytes. No NaN or Inf of two bytes or more is printable.
bool is_printable(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return (c >= ' ' && c <= '~') || c == '\n'; });
}

}  // namespace

bool is_byte_string(Value value) { return contents_of(value) != nullptr; }

void ByteStrings::add(Value value, const std::string& key) {
  Node& contents = *contents_of(value);
  if (std::exchange(contents.visits, 1) != 0) return;
  if (!contents.range && is_printable(contents.text) && !starts_saved_file(contents.text)) return;
  try {
    ByteRange range = bytes_of(value, std::nullopt);
    if (!starts_saved_file(head_of(range)))
      return skipped_.add(key, counted(range.size, "byte") + " of no known type");
    if (contents.kind == Node::Kind::text) {
      if (decoded_ + range.size > kMostDecoded) {
        throw Error(Remedy::exclude,
                    "its bytes hold a saved file, above the limit of 32 MiB for protocol 2; save "
                    "it with pickle_protocol=4");
      }
      decoded_ += range.size;
      range = in_memory(range.bytes->open()->read(range.offset, range.size));
    }
    add_file(range, key);
  } catch (const Error& failure) {
    listing_.add_error(key, failure.message());
  }
}

void ByteStrings::add_held_by(const Entry& entry) {
  if (entry.dtype != DType::u8 || entry.shape.size() != 1) return;
  const ByteRange range{std::dynamic_pointer_cast<const Bytes>(entry.location.store),
                        entry.location.offset, entry.shape[0]};
  if (!range.bytes || !starts_saved_file(head_of(range))) return;
  held_files_ += range.size;
  if (held_files_ > kMostHeld)
    return skipped_.add(entry.key, "a file in its bytes, above the limit of 256 MiB");
  // The key is copied, since `entry` moves as the listing grows.
  add_file(range, std::string(entry.key));
}

void ByteStrings::add_file(const ByteRange& file, const std::string& key) {
  const auto listed = [&] { return listing_.entries.size() + listing_.skipped.size(); };
  const std::size_t before = listed();
  try {
    list_saved_file(file, key, listing_);
    if (listed() == before) skipped_.add(key, "a saved file that holds no tensors");
  } catch (const Error& failure) {
    listing_.add_error(key, failure.message());
  }
}

}  // namespace numcheck::pickle
