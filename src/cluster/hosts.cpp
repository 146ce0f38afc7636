#include "src/cluster/hosts.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include <cereal/types/memory.hpp>
#include <cereal/types/unordered_map.hpp>

#include "src/base/host.hpp"
#include "src/engine/box_scan.hpp"
#include "src/engine/schedule.hpp"

namespace numcheck {

void serialize(auto& archive, Statistics& f) {
  archive(f.count, f.nan, f.pos_inf, f.neg_inf, f.zero, f.subnormal, f.saturated, f.overflow,
          f.underflow, f.min, f.max, f.abs_min, f.abs_max, f.abs_min_nonzero, f.mean, f.std, f.l2,
          as_bytes(f.first), f.samples, as_bytes(f.uncounted), f.resolution);
}

void serialize(auto& archive, Diagnostic& diagnostic) {
  archive(diagnostic.file, diagnostic.name, diagnostic.reason, diagnostic.batch);
}

void serialize(auto& archive, FilePath& file) { archive(file.path, file.relative); }

void serialize(auto& archive, TensorId& id) {
  archive(id.pass.batch, id.pass.rank, id.name, id.call);
}

void serialize(auto& archive, SourceLine& source) {
  archive(source.file, source.line, source.text);
}

void serialize(auto& archive, Operation& operation) {
  archive(operation.op, operation.source, operation.library_source, operation.why, operation.harm,
          operation.link, operation.received);
}

void serialize(auto& archive, Tensor& tensor) {
  std::optional<Statistics> statistics;
  if (tensor.statistics) statistics = *tensor.statistics;
  std::array<bool, 7> flags = {tensor.recorded,     tensor.shape_known,  tensor.order_guessed,
                               tensor.follows_gap,  tensor.lacks_inputs, tensor.flaws_allowed,
                               tensor.in_checkpoint};
  archive(tensor.name, tensor.layer, tensor.layer_class, tensor.call, tensor.batch, tensor.rank,
          tensor.file, tensor.shape, statistics, tensor.error, tensor.tie, tensor.role,
          tensor.dtype, as_bytes(flags));
  if (statistics) tensor.statistics = *statistics;
  tensor.recorded = flags[0];
  tensor.shape_known = flags[1];
  tensor.order_guessed = flags[2];
  tensor.follows_gap = flags[3];
  tensor.lacks_inputs = flags[4];
  tensor.flaws_allowed = flags[5];
  tensor.in_checkpoint = flags[6];
}

namespace {

struct Host {
  std::string name;
  Run run;
};

void serialize(auto& archive, Host& host) {
  Run& run = host.run;
  archive(host.name, run.order, run.order_trusted, run.order_doubt, run.filtered, run.errors,
          run.skipped, run.notes, run.world_size, run.engine, run.operations, run.ended_early,
          run.tensors);
}

class Merger {
 public:
  void add(Host host) {
    Run& own = host.run;
    if (!own.tensors.empty()) {
      run_.order = std::max(run_.order, own.order);
      run_.order_trusted = run_.order_trusted && own.order_trusted;
      if (run_.order_doubt.empty()) run_.order_doubt = own.order_doubt;
    }
    run_.filtered = run_.filtered || own.filtered;
    run_.ended_early = run_.ended_early || own.ended_early;
    run_.world_size = std::max(run_.world_size, own.world_size);
    if (!own.engine.empty()) run_.engine = own.engine;
    run_.operations.merge(own.operations);
    // Filters may well leave one host nothing.
    const bool idle = own.tensors.empty() && own.filtered && own.errors.size() == 1 &&
                      own.errors[0].reason.topic == Topic::nothing_selected;
    for (Diagnostic& error : own.errors) {
      error.reason.host = host.name;
      (idle ? idle_ : run_.errors).push_back(std::move(error));
    }
    std::ranges::move(own.skipped, std::back_inserter(run_.skipped));
    for (Message& note : own.notes) {
      if (notes_.insert(note).second) run_.notes.push_back(std::move(note));
    }
    std::map<PassId, std::size_t> counts;
    for (Tensor& tensor : own.tensors) {
      const std::size_t place = counts[tensor.pass()]++;
      add_tensor(std::move(tensor), place, host.name);
    }
  }

  Run finish() {
    std::ranges::stable_sort(placed_, {}, [](const auto& entry) {
      return std::tuple(entry.second.batch, entry.first, entry.second.rank);
    });
    for (auto& entry : placed_) run_.tensors.push_back(std::move(entry.second));
    if (run_.tensors.empty() && run_.errors.empty()) run_.errors = idle_;
    return std::move(run_);
  }

 private:
  void add_tensor(Tensor tensor, std::size_t place, const std::string& host) {
    const auto& file = files_.try_emplace(tensor.file->path, tensor.file).first->second;
    tensor.file = file;
    const auto earlier = known_.try_emplace(tensor.id(), placed_.size());
    if (!earlier.second && tensor.statistics) {
      const Tensor& twin = placed_[earlier.first->second].second;
      if (twin.file == file && twin.statistics && look_alike(*twin.statistics, *tensor.statistics))
        return;
      run_.errors.push_back({file->path, tensor.name,
                             fmt::format("{} holds a second tensor of this name, batch, rank and "
                                         "call; put the rank in the paths, as in rank3/",
                                         host),
                             tensor.batch});
    }
    if (tensor.error) {
      Message failure = *tensor.error;
      failure.host = host;
      tensor.fail(std::move(failure));
    }
    placed_.emplace_back(place, std::move(tensor));
  }

  Run run_{.order = Order::manifest, .order_trusted = true};
  /// Each with its place in its pass, by which the ranks are interleaved.
  std::vector<std::pair<std::size_t, Tensor>> placed_;
  std::unordered_map<TensorId, std::size_t, KeyHash> known_;
  std::map<std::string, std::shared_ptr<const FilePath>> files_;
  std::set<Message> notes_;
  std::vector<Diagnostic> idle_;
};

}  // namespace

bool all_see_the_same(const Run& run, Cluster& cluster) {
  const std::vector<std::string> prints = cluster.exchange(std::to_string(run.fingerprint));
  return std::ranges::count(prints, prints.front()) == std::ssize(prints);
}

Run gather_hosts(Run own, const MeasureOptions& options, const Compute& compute) {
  Cluster& cluster = *compute.cluster;
  const std::vector<std::string> prints = cluster.exchange(std::to_string(own.fingerprint));
  const auto leader =
      static_cast<int>(std::ranges::find(prints, prints[cluster.rank()]) - prints.begin());
  const std::unique_ptr<Cluster> neighbours = cluster.split(leader);
  Compute here = compute;
  here.cluster = neighbours.get();
  std::string bytes;
  try {
    Host host{host_name(), std::move(own)};
    measure(host.run.tensors, options, here);
    neighbours->finish();
    if (leader == cluster.rank()) bytes = serialized(host);
  } catch (const std::exception&) {
    neighbours->give_up(current_failure());
    throw;
  }
  const std::vector<std::string> hosts = cluster.exchange(bytes);
  if (cluster.rank() > 0) return {};
  Merger merger;
  for (const std::string& packed : hosts) {
    if (!packed.empty()) merger.add(from_process<Host>(packed));
  }
  return merger.finish();
}

}  // namespace numcheck
