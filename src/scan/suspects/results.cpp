#include "src/classify/kinds.hpp"
#include "src/classify/name_has.hpp"
#include "src/scan/suspects/rules.hpp"

namespace numcheck {
namespace {

using Kind = Suspect::Kind;

/// Fewer values may all be the same by chance, as flags and losses are.
constexpr std::uint64_t kLeastValues = 32;
/// Its square is Inf in f16.
constexpr Number kRootOfF16End = 256;
/// How far below the least of its siblings an activation has vanished.
constexpr Number kVanished = 1e-4;
/// For so many batches at the end, a flat tensor is no accident of the data.
constexpr std::size_t kLastingBatches = 3;

/// Dropped paths, idle experts, caches and masks are zero by design.
bool may_be_idle(const Tensor& tensor) {
  static const RE2 kIdle("(?i)drop|stochastic|expert|cache|mask|position_bias|token_type");
  return name_has(tensor, kIdle) || is_adapter(tensor) ||
         RE2::PartialMatch(tensor.layer_class.str(), kIdle);
}

/// What went into its layer. Where only results were dumped, that is the last one of its shape.
std::optional<std::size_t> find_source(const Run& run, Peers& peers, const Subject& subject) {
  constexpr std::size_t kMostLookedAt = 8;
  if (const auto input = peers.in_frame_of(subject.position, Role::input, "")) return input;
  for (std::size_t back = 1; back <= std::min(kMostLookedAt, subject.position); ++back) {
    const Tensor& other = run.tensors[subject.position - back];
    if (other.pass() == subject.tensor.pass() && part_of(other) == Part::activation &&
        holds_floats(other) && other.shape.get() == subject.tensor.shape.get()) {
      return subject.position - back;
    }
  }
  return std::nullopt;
}

/// A norm that squares in f16 gets a variance of Inf, and so turns that whole row into zeros.
std::optional<Suspect> find_overflowed_norm(const Run& run, Peers& peers, const Subject& subject) {
  const Statistics& output = subject.statistics;
  const Shape& shape = subject.tensor.shape;
  if (shape.empty()) return std::nullopt;
  const std::uint64_t zeros = output.abs_max == 0 ? subject.count() : output.zero.value_or(0);
  // Without a negative value, a ReLU may be fused in.
  if (zeros < shape.back() || (zeros < subject.count() && !(output.min < 0)) ||
      !is_in_norm(subject.tensor)) {
    return std::nullopt;
  }
  const auto gain = peers.in_frame_of(subject.position, Role::weight, "weight");
  if (gain && (*run.tensors[*gain].statistics).abs_min == 0) return std::nullopt;
  const auto source = find_source(run, peers, subject);
  if (!source) return std::nullopt;
  const Statistics input = *run.tensors[*source].statistics;
  // Rows of padding may have come in as zeros.
  const std::uint64_t rows = zeros / shape.back(), zero_rows = input.zero.value_or(0) / shape.back();
  if (!(input.abs_max >= kRootOfF16End) || rows <= zero_rows) return std::nullopt;
  const std::uint64_t all_rows = subject.count() / shape.back();
  return subject.suspect(
      Kind::zeros, "{} zero; {} reaches {:.3g}, whose square overflows f16, so compute the norm in f32",
      rows == all_rows ? "all" : fmt::format("{} of {} rows {}", rows, all_rows, rows == 1 ? "is" : "are"),
      run.tensors[*source].name, input.abs_max);
}

/// Whether its frame shows why it is flat: so is what went in.
bool follows_from_frame(const Run& run, Peers& peers, const Subject& subject) {
  const auto is_flat = [&](std::optional<std::size_t> i) {
    return i && !varies(*run.tensors[*i].statistics);
  };
  if (subject.part == Part::gradient)
    return is_flat(peers.in_frame_of(subject.position, Role::grad_output, ""));
  const auto weight = peers.in_frame_of(subject.position, Role::weight, "weight");
  return is_flat(peers.in_frame_of(subject.position, Role::input, "")) ||
         (is_flat(weight) && (part_of(run.tensors[*weight]) == Part::matrix ||
                              (*run.tensors[*weight].statistics).abs_max == 0));
}

std::optional<Suspect> judge_flat(const Run& run, Peers& peers, const Subject& subject) {
  if (follows_from_frame(run, peers, subject)) return std::nullopt;
  const Life& life = peers.life_of(subject.position);
  const bool once_varied = life.first_varied && *life.first_varied < subject.position;
  const bool recovers = life.last_varied > subject.position;
  const bool lasts = !recovers && life.batches.size() >= kLastingBatches &&
                     subject.position <= life.batches[life.batches.size() - kLastingBatches];
  // Data, and gradients behind a dropped path, are flat now and then. A layer's output is not.
  const bool is_output = subject.tensor.role == Role::output &&
                         (subject.tensor.layer_class != Name("Embedding"));
  if (once_varied && (lasts || (is_output && peers.in_frame_of(subject.position, Role::input, "")))) {
    return subject.flat_suspect(
        fmt::format("though it was not so in batch {}", *run.tensors[*life.first_varied].batch));
  }
  if (!is_output && (recovers || once_varied)) return std::nullopt;
  // Where all blocks started alike, some may not have been trained yet.
  const Usual usual = peers.siblings_of(subject.position);
  if (usual && (once_varied || peers.siblings_of(life.batches.front())))
    return subject.flat_suspect("while " + peers.describe(usual));
  const auto weight = peers.in_frame_of(subject.position, Role::weight, "weight");
  if (is_output && weight && peers.in_frame_of(subject.position, Role::input, ""))
    return subject.flat_suspect("though its layer's input and weight are not");
  return std::nullopt;
}

std::optional<Suspect> find_vanished(Peers& peers, const Subject& subject) {
  const Number size = typical_size(subject.statistics);
  if (subject.part != Part::activation || !(size <= kVanished)) return std::nullopt;
  const Usual usual = peers.siblings_of(subject.position);
  if (usual.count < 2 || !(size <= kVanished * usual.least_size)) return std::nullopt;
  return subject.suspect(Kind::collapsed, "{:.2g} times too small: {}", usual.size / size,
                         peers.describe(usual));
}

}  // namespace

std::optional<Suspect> judge_result(const Run& run, Peers& peers, const Subject& subject) {
  const Role role = subject.tensor.role;
  const bool is_matrix_gradient = role == Role::grad && subject.tensor.shape.size() > 1;
  if (subject.count() < kLeastValues ||
      (role != Role::output && role != Role::none && !is_matrix_gradient)) {
    return std::nullopt;
  }
  std::optional<Suspect> suspect;
  if (!is_matrix_gradient) suspect = find_overflowed_norm(run, peers, subject);
  if (!suspect)
    suspect = subject.is_flat() ? judge_flat(run, peers, subject) : find_vanished(peers, subject);
  return suspect && !may_be_idle(subject.tensor) ? suspect : std::nullopt;
}

}  // namespace numcheck
