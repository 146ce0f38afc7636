#pragma once

// One rank's file, pickle or JSON.

#include "numcheck/flight.hpp"

namespace numcheck::flight {

enum class Encoding : std::uint8_t { pickle, json, neither };

/// By its first bytes. Throws Error if it cannot be read.
Encoding encoding_of(const std::string& path);

/// Its entries refer to its own groups and calls.
struct RankDump {
  std::vector<Entry> entries;
  std::vector<Group> groups;
  std::vector<Call> calls;
  /// Every rank that its configuration names.
  Ranks known_ranks;
};

/// Throws Error.
RankDump read_dump(const std::string& path);

/// Equal for equal calls.
std::string key_of(const Call& call);

}  // namespace numcheck::flight
