#include "formats/flight/rank_dump.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include <nlohmann/json.hpp>

#include "formats/containers/pickle/pickle.hpp"
#include "formats/store/file.hpp"
#include "src/base/text.hpp"

namespace numcheck::flight {
namespace {

using Json = nlohmann::json;
using pickle::Value;

constexpr std::uint64_t kLargestJson = 256 << 20;

[[noreturn]] void throw_strange(std::string_view symptom) {
  throw Error("it is not a Flight Recorder dump, or is corrupt ({}); dump or copy it again",
              symptom);
}

// The same questions for either encoding.
Value field(Value object, const char* key) { return object.find(key); }
const Json& field(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}
bool is_absent(Value value) { return value.is_none(); }
bool is_absent(const Json& value) { return value.is_null(); }
const std::vector<Value>& items(Value list) { return list.items(); }
const Json::array_t& items(const Json& list) {
  static const Json::array_t none;
  return list.is_array() ? list.get_ref<const Json::array_t&>() : none;
}
std::vector<std::pair<std::string_view, Value>> members(Value object) {
  std::vector<std::pair<std::string_view, Value>> pairs;
  for (std::size_t i = 0; i + 1 < object.items().size(); i += 2)
    pairs.emplace_back(object.at(i).text(), object.at(i + 1));
  return pairs;
}
Json::object_t members(const Json& object) {
  return object.is_object() ? object.get<Json::object_t>() : Json::object_t();
}
std::string_view text(Value value) { return value.text(); }
std::string_view text(const Json& value) {
  return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "";
}
/// Also what is too long for a pickle to keep in hand.
std::string long_text(Value value) {
  const pickle::Node* node = as(value, pickle::Node::Kind::text);
  if (node == nullptr || !node->range) return std::string(value.text());
  return node->range->bytes->open()->read(node->range->offset, node->range->size);
}
std::string long_text(const Json& value) { return std::string(text(value)); }
std::int64_t number(Value value) { return value.is_none() ? 0 : value.integer(); }
std::int64_t number(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (!value.is_null() && !value.is_number_integer()) throw_strange("a whole number was expected");
  return value.is_null() ? 0 : value.get<std::int64_t>();
}

/// "[0, 1, 2]"
Ranks parse_ranks(std::string_view list) {
  Ranks ranks;
  for (std::size_t at = 0; at < list.size(); ++at) {
    const std::size_t end = skip_digits(list, at);
    if (const auto rank = parse_natural(list.substr(at, end - at))) ranks.push_back(*rank);
    at = end;
  }
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

/// "nccl:send 0->1", "nccl:recv 1<-0"
void read_op(std::string_view name, Call& call) {
  name.remove_prefix(name.rfind(':') + 1);
  const std::size_t space = std::min(name.find(' '), name.size());
  call.op = name.substr(0, space);
  const std::string_view ends = trim(name.substr(space));
  const std::size_t arrow = ends.find_first_of("<-");
  if (!call.is_point_to_point() || arrow == std::string_view::npos || arrow + 2 > ends.size())
    return;
  call.from = parse_natural(ends.substr(0, arrow));
  call.to = parse_natural(ends.substr(arrow + 2));
  if (call.op == "recv") std::swap(call.from, call.to);
}

std::uint64_t read_sizes(const auto& shapes, std::string& into) {
  std::uint64_t total = 0;
  for (const auto& shape : items(shapes)) {
    std::uint64_t count = 1;
    into += into.empty() ? "[" : ", [";
    for (const auto& extent : items(shape)) {
      if (into.back() != '[') into += ", ";
      into += fmt::format_int(number(extent)).c_str();
      count *= static_cast<std::uint64_t>(number(extent));
    }
    into += ']';
    total += count;
  }
  return total;
}

void read_dtypes(const auto& names, std::string& into) {
  std::string_view previous;
  for (const auto& name : items(names)) {
    if (text(name) != std::exchange(previous, text(name)))
      into.append(into.empty() ? "" : ", ").append(previous);
  }
}

class DumpReader {
 public:
  RankDump read(const auto& root) {
    if (is_absent(field(root, "version")) ||
        (is_absent(field(root, "pg_config")) && is_absent(field(root, "entries")))) {
      throw_strange("it has no version and entries");
    }
    for (const auto& [name, config] : members(field(root, "pg_config"))) {
      const auto& listed = field(config, "ranks");
      Ranks ranks = parse_ranks(long_text(listed));
      for (const auto& rank : items(listed)) ranks.push_back(number(rank));
      std::ranges::sort(ranks);
      dump_.known_ranks.insert(dump_.known_ranks.end(), ranks.begin(), ranks.end());
      configured_[std::string(name)] = std::move(ranks);
    }
    const auto& entries = items(field(root, "entries"));
    dump_.entries.reserve(entries.size());
    for (const auto& entry : entries) add(entry);
    return std::move(dump_);
  }

 private:
  void add(const auto& entry) {
    const auto& group = items(field(entry, "process_group"));
    Call call;
    read_op(text(field(entry, "profiling_name")), call);
    const auto& sequence =
        field(entry, call.is_point_to_point() ? "p2p_seq_id" : "collective_seq_id");
    const auto& old_sequence = field(entry, "seq_id");
    if (group.empty() || call.op.empty() || (is_absent(sequence) && is_absent(old_sequence))) {
      throw_strange("an entry lacks its group, name or sequence number");
    }
    call.input_count = read_sizes(field(entry, "input_sizes"), call.input_sizes);
    call.output_count = read_sizes(field(entry, "output_sizes"), call.output_sizes);
    read_dtypes(field(entry, "input_dtypes"), call.input_dtypes);
    read_dtypes(field(entry, "output_dtypes"), call.output_dtypes);
    const auto known_call = calls_.try_emplace(key_of(call), dump_.calls.size());
    if (known_call.second) dump_.calls.push_back(std::move(call));
    const std::string name(text(group.front()));
    const auto known_group = groups_.try_emplace(name, dump_.groups.size());
    if (known_group.second)
      dump_.groups.push_back({name, std::string(text(group.back())), configured_[name]});
    const std::string_view state = text(field(entry, "state"));
    dump_.entries.push_back(
        {.record = number(field(entry, "record_id")),
         .sequence = number(is_absent(sequence) ? old_sequence : sequence),
         .time_ns = number(field(entry, "time_created_ns")),
         .group = known_group.first->second,
         .call = known_call.first->second,
         .state = state == "completed" ? State::completed
                  : state == "started" ? State::started
                                       : State::scheduled,
         .retired = number(field(entry, "retired")) != 0,
         .may_be_stale = text(field(entry, "profiling_name")).starts_with("gloo:") &&
                         number(field(entry, "retired")) == 0});
  }

  RankDump dump_;
  std::unordered_map<std::string, Ranks> configured_;
  std::unordered_map<std::string, std::uint32_t> groups_, calls_;
};

template <class Use>
auto with_root(const std::string& path, const Use& use) {
  const File file(path);
  const auto size = static_cast<std::uint64_t>(file.status().st_size);
  if (start_of(path).encoding != Encoding::json) {
    Cursor cursor({file_bytes(std::make_shared<const FilePath>(FilePath{path})), 0, size},
                  "the pickle");
    return use(pickle::Pickle(cursor).root());
  }
  if (size > kLargestJson)
    throw Error("it is above the limit of 256 MiB; use the pickle, or a smaller ring");
  const Json root = Json::parse(
      file.read(0, size),
      [](int depth, Json::parse_event_t, Json&) {
        if (depth > 32) throw_strange("it is nested too deeply");
        return true;
      },
      false);
  if (root.is_discarded()) throw_strange("its JSON is cut short or malformed");
  return use(root);
}

}  // namespace

Start start_of(const std::string& path) {
  const File file(path);
  const std::string head = file.read(0, std::min<std::size_t>(file.status().st_size, 4096));
  if (!head.starts_with('\x80') && !trim(head).starts_with('{')) return {};
  constexpr std::array kKeys = {"pg_config", "pg_status", "entries", "nccl_comm_state"};
  return {head.starts_with('\x80') ? Encoding::pickle : Encoding::json,
          std::ranges::any_of(kKeys, [&](const char* key) { return contains(head, key); })};
}

std::string key_of(const Call& call) {
  return fmt::format("{} {} {}|{}|{}|{}|{}", call.op, call.from.value_or(-1), call.to.value_or(-1),
                     call.input_sizes, call.output_sizes, call.input_dtypes, call.output_dtypes);
}

RankDump read_dump(const std::string& path) {
  return with_root(path, [](const auto& root) { return DumpReader().read(root); });
}

std::vector<StackFrame> read_stack(const Trace& trace, std::size_t entry) {
  try {
    return with_root(trace.file, [&](const auto& root) {
      std::vector<StackFrame> stack;
      const auto& entries = items(field(root, "entries"));
      if (entry >= entries.size()) return stack;
      for (const auto& frame : items(field(entries[entry], "frames"))) {
        stack.push_back({long_text(field(frame, "name")), long_text(field(frame, "filename")),
                         number(field(frame, "line"))});
      }
      return stack;
    });
  } catch (const Error&) {
    // The finding stands without it.
    return {};
  }
}

}  // namespace numcheck::flight
