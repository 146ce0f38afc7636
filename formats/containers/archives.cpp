#include "formats/containers/archives.hpp"

#include <algorithm>
#include <charconv>

#include "formats/codecs/unpacker.hpp"
#include "formats/containers/file_kinds.hpp"

namespace numcheck {
namespace {

constexpr std::size_t kTarBlock = 512;
/// A snapshot of code is smaller, and looking further would hold up the scan for seconds.
constexpr std::uint64_t kMostUnpacked = 64 << 20;

bool is_tar(std::string_view head) {
  constexpr std::size_t kMagicAt = 257;
  return head.size() >= kTarBlock && head.substr(kMagicAt).starts_with("ustar");
}

/// Absent in GNU's form for members of 8 GiB and more.
std::optional<std::uint64_t> size_of_member(std::string_view header) {
  std::string_view field = header.substr(124, 12);
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  std::uint64_t size = 0;
  const auto result = std::from_chars(field.begin(), field.end(), size, 8);
  return result.ec == std::errc{} ? std::optional(size) : std::nullopt;
}

/// The name that an extension record gives to the next member; empty if it gives none.
std::string long_name(char type, const std::string& record) {
  constexpr std::string_view kKey = " path=";
  if (type == 'L') return record.substr(0, record.find('\0'));
  const std::size_t key = type == 'x' ? record.find(kKey) : std::string::npos;
  if (key == std::string::npos) return "";
  const std::size_t start = key + kKey.size();
  return record.substr(start, record.find('\n', start) - start);
}

Packed look_into_tar(Unpacker& unpacker, std::string header, std::uint64_t limit,
                     HoldsTensors holds_tensors) {
  std::string name;
  for (std::uint64_t passed = 0; is_tar(header); header = unpacker.read(kTarBlock)) {
    const std::optional<std::uint64_t> size = size_of_member(header);
    if (!size) return Packed::too_large;
    const std::uint64_t padded = (*size + kTarBlock - 1) / kTarBlock * kTarBlock;
    const std::string block = unpacker.read(std::min<std::uint64_t>(padded, kTarBlock));
    const std::string head = block.substr(0, *size);
    const char type = header[156];
    if (name.empty()) name = header.substr(0, std::min<std::size_t>(header.find('\0'), 100));
    const bool is_file = type == '0' || type == '\0' || type == '7' || type == 'S';
    if (is_file && holds_tensors(name, head)) return Packed::tensors;
    name = long_name(type, head);
    passed += kTarBlock + padded;
    if (passed > limit) return Packed::too_large;
    unpacker.skip(padded - block.size());
  }
  return header == std::string(kTarBlock, '\0') ? Packed::no_tensors : Packed::corrupt;
}

}  // namespace

bool is_archive(std::string_view head) { return is_tar(head) || is_compressed(head); }

Packed look_into_archive(const Probe& probe, HoldsTensors holds_tensors) {
  try {
    Unpacker unpacker(probe.all, probe.head);
    const std::string head = unpacker.read(kTarBlock);
    if (is_tar(head))
      return look_into_tar(unpacker, head, is_compressed(probe.head) ? kMostUnpacked : UINT64_MAX,
                           holds_tensors);
    if (holds_tensors(strip_archive_extension(probe.path->path), head)) return Packed::tensors;
    return is_document(head) ? Packed::no_tensors : Packed::unknown_binary;
  } catch (const Error&) {
    return Packed::corrupt;
  }
}

}  // namespace numcheck
