#pragma once

// A pickle as inert data. Nothing is imported or called: a call is a node that records its parts.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "formats/store/cursor.hpp"
#include "numcheck/shape.hpp"

namespace numcheck::pickle {

struct Node;

/// A scalar, or a reference to a node of its Pickle. Asking for the wrong kind throws Error.
struct Value {
  enum class Kind : std::uint8_t { none, integer, real, node };
  Kind kind = Kind::none;
  union {
    std::int64_t whole = 0;
    double fraction;
    Node* node;
  };

  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] std::uint64_t natural() const;
  [[nodiscard]] double real() const;
  /// Empty if it is not a string, a short run of bytes or a global.
  [[nodiscard]] std::string_view text() const;
  /// Those of a list or tuple; a dict's keys and values in turn. Empty for anything else.
  [[nodiscard]] const std::vector<Value>& items() const;
  [[nodiscard]] Value at(std::size_t index) const;
  /// A dict's value or an object's attribute; none if absent.
  [[nodiscard]] Value find(std::string_view key) const;
  /// The global that it calls, as in "torch._utils._rebuild_tensor_v2". Empty if it is no call.
  [[nodiscard]] std::string_view callee() const;
  [[nodiscard]] Value arguments() const;
  /// A tuple of whole numbers, or a torch.Size.
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] bool is_none() const { return kind == Kind::none; }
};

struct Node {
  enum class Kind : std::uint8_t { text, bytes, global, sequence, dict, call, persistent };
  Kind kind;
  /// Whether a call's `items` were set by key, rather than appended.
  bool keyed = false;
  /// For whoever walks the graph.
  bool on_path = false, holds_tensors = false;
  std::uint16_t visits = 0;
  std::string text;
  /// Where long text or bytes lie, which are not loaded.
  std::unique_ptr<ByteRange> range;
  std::vector<Value> items;
  Value callee, arguments, state;
};

/// Null unless `value` is a node of that kind.
const Node* as(Value value, Node::Kind kind);

[[noreturn]] void throw_malformed(std::string_view symptom);

class Pickle {
 public:
  /// Reads one pickle, and leaves `cursor` after it.
  explicit Pickle(Cursor& cursor);

  [[nodiscard]] Value root() const { return root_; }
  [[nodiscard]] const std::deque<Node>& nodes() const { return nodes_; }

 private:
  std::deque<Node> nodes_;
  Value root_;
};

}  // namespace numcheck::pickle
