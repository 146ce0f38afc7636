#include "formats/containers/pickle/limits.hpp"

#include <array>
#include <cstdint>
#include <string_view>

#include "formats/store/cursor.hpp"
#include "numcheck/error.hpp"

namespace numcheck::pickle {
namespace {

constexpr std::size_t kMostNodes = 4'000'000;
constexpr std::size_t kMostValues = 32'000'000;

/// What follows an opcode, and the least that it makes.
struct Opcode {
  enum class Argument : std::uint8_t { unknown, fixed, counted, lines };
  Argument argument = Argument::unknown;
  /// Its bytes, the bytes of its count, or its lines.
  std::uint8_t size = 0;
  std::uint8_t nodes = 0, values = 0;
};

constexpr std::array<Opcode, 256> kOpcodes = [] {
  using Argument = Opcode::Argument;
  std::array<Opcode, 256> table = {};
  const auto set = [&](std::string_view codes, Opcode opcode) {
    for (const char code : codes) table.at(static_cast<std::uint8_t>(code)) = opcode;
  };
  set("aesub01\x90\x98", {Argument::fixed, 0, 0, 0});
  set("\x80", {Argument::fixed, 1, 0, 0});
  set("\x95", {Argument::fixed, 8, 0, 0});
  set("N(2\x88\x89\x94", {Argument::fixed, 0, 0, 1});
  set("Kqh", {Argument::fixed, 1, 0, 1});
  set("M", {Argument::fixed, 2, 0, 1});
  set("Jrj", {Argument::fixed, 4, 0, 1});
  set("G", {Argument::fixed, 8, 0, 1});
  set("\x8A", {Argument::counted, 1, 0, 1});
  set("\x8B", {Argument::counted, 4, 0, 1});
  set("ILFpg", {Argument::lines, 1, 0, 1});
  set(")]}tldRoQ\x81\x85\x86\x87\x8F\x91\x92\x93", {Argument::fixed, 0, 1, 1});
  set("CU\x8C", {Argument::counted, 1, 1, 1});
  set("XBT", {Argument::counted, 4, 1, 1});
  set("\x8D\x8E\x96", {Argument::counted, 8, 1, 1});
  set("VSP", {Argument::lines, 1, 1, 1});
  set("ci", {Argument::lines, 2, 1, 1});
  return table;
}();

}  // namespace

void require_within_limits(const Counts& counts) {
  if (counts.nodes <= kMostNodes && counts.values <= kMostValues) return;
  throw Error(
      "the pickle is above the limit of 4 million objects or 32 million values; save its "
      "tensors by themselves");
}

void require_rest_within_limits(const ByteRange& rest, Counts counts) {
  using Argument = Opcode::Argument;
  for (Cursor cursor(rest, "the rest of the pickle");;) {
    const Opcode opcode = kOpcodes.at(cursor.number<std::uint8_t>());
    // That is its end, or a fault that reading it will explain.
    if (opcode.argument == Argument::unknown) return;
    if (opcode.argument == Argument::lines) {
      for (int lines = 0; lines < opcode.size;) lines += cursor.number<char>() == '\n' ? 1 : 0;
    } else {
      std::uint64_t count = 0;
      std::memcpy(&count, cursor.take(opcode.size).data(), opcode.size);
      if (opcode.argument == Argument::counted) cursor.skip(count);
    }
    counts.nodes += opcode.nodes;
    counts.values += opcode.values;
    require_within_limits(counts);
  }
}

}  // namespace numcheck::pickle
