// TensorStore's key-value database: https://google.github.io/tensorstore/kvstore/ocdbt/

#include "formats/containers/zarr/ocdbt.hpp"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "formats/codecs/chunk_streams.hpp"
#include "formats/containers/zarr/names.hpp"
#include "formats/store/file.hpp"
#include "src/base/text.hpp"

namespace numcheck::zarr {
namespace {

constexpr std::string_view kManifestMagic = "\x0C\xDB\x3A\x2A";
constexpr std::string_view kNodeMagic = "\x0C\xDB\x20\xDE";
/// Orbax allows a node 100 MB.
constexpr std::uint64_t kLargestNode = 128 << 20;
/// For all nodes and keys. Nodes may be shared, so a few can name any number of keys.
constexpr std::uint64_t kLargestTree = 512 << 20;

using Numbers = std::vector<std::uint64_t>;

[[noreturn]] void throw_corrupt(std::string_view what) {
  throw Error(Remedy::exclude, "it is corrupt: {}; save or copy it again", what);
}

/// Takes the fields of a node one after another.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) throw_corrupt("a field reaches past its node's end");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  std::uint8_t byte() { return static_cast<std::uint8_t>(take(1)[0]); }

  std::uint64_t varint() {
    std::uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const std::uint64_t part = byte();
      number |= (part & 0x7F) << shift;
      if (part < 0x80) return number;
    }
    throw_corrupt("a number is too long");
  }

  Numbers column(std::uint64_t count) {
    if (count > rest_.size()) throw_corrupt("a node has more entries than bytes");
    Numbers numbers(count);
    for (std::uint64_t& number : numbers) number = varint();
    return numbers;
  }

 private:
  std::string_view rest_;
};

/// What lies between the header and the checksum that manifests and nodes share.
std::string body_of(const ByteRange& range, std::string_view magic) {
  constexpr std::size_t kFixedHeader = 12;
  const std::string bytes = read_whole(range, kLargestNode);
  if (bytes.size() < kFixedHeader) throw truncated("its header", kFixedHeader, bytes.size());
  if (!bytes.starts_with(magic)) throw_corrupt("it lacks OCDBT's signature");
  const auto length = load_little<std::uint64_t>(bytes, magic.size());
  if (length > bytes.size()) throw truncated("it", length, bytes.size());
  Fields fields(std::string_view(bytes).substr(0, without_crc32c(memory_range(bytes)).size));
  fields.take(kFixedHeader);
  const std::uint64_t version = fields.varint();
  const std::uint64_t compression = fields.varint();
  if (version != 0 || compression > 1) {
    throw Error("OCDBT version {} with compression {} is not read; save it without OCDBT", version,
                compression);
  }
  return compression == 0 ? std::string(fields.rest())
                          : expand_zstd(memory_range(fields.rest()), kLargestNode);
}

struct DataFile {
  std::string path;
  /// The start of `path` that the paths in its nodes are relative to.
  std::string base;
};

/// Keys or paths, each of which has a third number.
struct Strings {
  std::vector<std::string> texts;
  Numbers lengths;
};

class Database final : public KeyValueStore {
 public:
  explicit Database(const std::string& folder) : folder_(folder_store(folder)) {
    read_manifest(body_of(whole_file(std::string(kOcdbtManifest)), kManifestMagic));
  }

  [[nodiscard]] std::optional<ByteRange> find(const std::string& key) const override {
    const auto found = first_from(key);
    if (found == values_.end() || found->first != key) return std::nullopt;
    return found->second;
  }

  void list(const std::string& prefix, Visit visit) const override {
    for (auto at = first_from(prefix); at != values_.end() && at->first.starts_with(prefix); ++at)
      visit(std::string_view(at->first).substr(prefix.size()));
  }

 private:
  using Value = std::pair<std::string, ByteRange>;
  using Files = std::vector<DataFile>;

  [[nodiscard]] std::vector<Value>::const_iterator first_from(const std::string& key) const {
    return std::ranges::lower_bound(values_, key, {}, &Value::first);
  }

  void spend(std::uint64_t bytes) {
    spent_ = checked_sum(spent_, bytes);
    if (spent_ > kLargestTree) {
      throw Error("its keys and nodes are above the limit of {} MiB; save it without OCDBT",
                  kLargestTree >> 20);
    }
  }

  const ByteRange& whole_file(const std::string& path) {
    if (const auto known = files_.find(path); known != files_.end()) return known->second;
    if (path.starts_with('/') || contains("/" + path + "/", "/../"))
      throw_corrupt("a data file lies outside its folder");
    const std::optional<ByteRange> file = folder_->find(path);
    if (!file) throw Error("its data file {} is missing; copy the whole folder", path);
    return files_[path] = *file;
  }

  ByteRange locate(const Files& files, std::uint64_t id, std::uint64_t offset, std::uint64_t size) {
    if (id >= files.size()) throw_corrupt("an entry has no data file");
    const ByteRange& file = whole_file(files[id].path);
    if (checked_sum(offset, size) > file.size)
      throw truncated(files[id].path, offset + size, file.size);
    return {file.bytes, offset, size};
  }

  /// Each is stored as what it shares with the one before it, and the rest.
  Strings read_strings(Fields& fields, std::size_t prefix_size, bool has_lengths) {
    const std::uint64_t count = fields.varint();
    if (count == 0) return {};
    spend(checked_product(count, sizeof(Value) + prefix_size));
    const Numbers shared = fields.column(count - 1);
    const Numbers own = fields.column(count);
    Strings strings{.lengths = fields.column(has_lengths ? count : 0)};
    std::string text;
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0 && shared[i - 1] > text.size()) throw_corrupt("a key's prefix is too long");
      if (i > 0) text.resize(shared[i - 1]);
      text += fields.take(own[i]);
      spend(text.size());
      strings.texts.push_back(text);
    }
    return strings;
  }

  Files read_files(Fields& fields, const std::string& base) {
    const Strings paths = read_strings(fields, 2 * base.size(), true);
    Files files;
    for (std::size_t i = 0; i < paths.texts.size(); ++i)
      files.push_back({base + paths.texts[i], base + paths.texts[i].substr(0, paths.lengths[i])});
    return files;
  }

  void read_manifest(const std::string& body) {
    Fields fields(body);
    fields.take(16);  // Its UUID.
    if (fields.varint() != 0)
      throw Error("numbered OCDBT manifests are not read; save it with a single manifest");
    fields.column(2);                          // The limits on inline values and on nodes.
    fields.byte();                             // The version tree's arity.
    if (fields.varint() != 0) fields.take(4);  // The level of compression.
    const Files files = read_files(fields, "");
    const std::uint64_t versions = fields.varint();
    if (versions == 0) throw_corrupt("it has no version");
    fields.column(versions);  // Their numbers, which rise.
    const auto height = static_cast<std::uint8_t>(fields.take(versions).back());
    const Numbers ids = fields.column(versions);
    const Numbers offsets = fields.column(versions);
    const Numbers sizes = fields.column(versions);
    const Numbers key_counts = fields.column(versions);
    if (key_counts.back() == 0) return;
    read_node(files, ids.back(), offsets.back(), sizes.back(), height, "");
    if (values_.size() != key_counts.back()) throw_corrupt("its tree lacks keys");
    // A data file ends with the nodes of the version that wrote it, so this shows a cut there.
    for (std::size_t i = 0; i < versions; ++i) {
      if (key_counts[i] > 0 && ids[i] < files.size() && files_.contains(files[ids[i]].path))
        locate(files, ids[i], offsets[i], sizes[i]);
    }
  }

  void read_node(const Files& outer_files, std::uint64_t id, std::uint64_t offset,
                 std::uint64_t size, std::uint8_t height, const std::string& prefix) {
    const ByteRange range = locate(outer_files, id, offset, size);
    const auto body = std::make_shared<std::string>();
    try {
      *body = body_of(range, kNodeMagic);
    } catch (const Error& failure) {
      throw Error(failure.message().at(outer_files[id].path));
    }
    spend(size + body->size());
    Fields fields(*body);
    if (fields.byte() != height) throw_corrupt("a node is at the wrong height");
    const Files files = read_files(fields, outer_files[id].base);
    const Strings keys = read_strings(fields, prefix.size(), height > 0);
    if (height == 0) return read_leaf(fields, memory_range(*body, body), files, keys, prefix);
    const Numbers ids = fields.column(keys.texts.size());
    const Numbers offsets = fields.column(ids.size());
    const Numbers sizes = fields.column(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      read_node(files, ids[i], offsets[i], sizes[i], static_cast<std::uint8_t>(height - 1),
                prefix + keys.texts[i].substr(0, keys.lengths[i]));
    }
  }

  void read_leaf(Fields& fields, const ByteRange& node, const Files& files, const Strings& keys,
                 const std::string& prefix) {
    const Numbers sizes = fields.column(keys.texts.size());
    const Numbers kinds = fields.column(sizes.size());
    const Numbers ids = fields.column(static_cast<std::uint64_t>(std::ranges::count(kinds, 1U)));
    const Numbers offsets = fields.column(ids.size());
    for (std::size_t i = 0, indirect = 0; i < sizes.size(); ++i) {
      std::string key = prefix + keys.texts[i];
      if (kinds[i] > 1) throw_corrupt("a value is of an unknown kind");
      if (!values_.empty() && key <= values_.back().first) throw_corrupt("keys are out of order");
      ByteRange value{node.bytes, node.size - fields.rest().size(), sizes[i]};
      if (kinds[i] == 0) {
        fields.take(sizes[i]);
      } else {
        value = locate(files, ids[indirect], offsets[indirect], sizes[i]);
        ++indirect;
      }
      values_.emplace_back(std::move(key), std::move(value));
    }
  }

  std::shared_ptr<const KeyValueStore> folder_;
  std::map<std::string, ByteRange> files_;
  /// In the order of their keys.
  std::vector<Value> values_;
  std::uint64_t spent_ = 0;
};

}  // namespace

std::shared_ptr<const KeyValueStore> open_ocdbt(const std::string& folder) {
  return std::make_shared<const Database>(folder);
}

}  // namespace numcheck::zarr
