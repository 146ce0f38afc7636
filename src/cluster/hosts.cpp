#include "src/cluster/hosts.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <variant>

#include "src/base/host.hpp"
#include "src/engine/box_scan.hpp"
#include "src/engine/scanned_source.hpp"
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

namespace {

struct Measured {
  Tensor tensor;
  FilePath file;
  bool has_values = false;
  Outcome<Statistics> outcome;
};

void serialize(auto& archive, Measured& measured) {
  Tensor& t = measured.tensor;
  archive(t.name, t.layer, t.layer_class, t.batch, t.rank, t.call, t.role, t.dtype, t.shape_known,
          t.order_guessed, t.follows_gap, t.lacks_inputs, t.flaws_allowed, t.tie, t.shape,
          measured.file.path, measured.file.relative, measured.has_values, measured.outcome);
}

struct Host {
  std::string name;
  Run run;  ///< Without its tensors.
  std::vector<Measured> tensors;
};

void serialize(auto& archive, Host& host) {
  Run& run = host.run;
  archive(host.name, run.order, run.order_trusted, run.order_doubt, run.filtered, run.errors,
          run.skipped, run.notes, run.world_size, host.tensors);
}

Host measure_host(const Run& own, const MeasureOptions& options, const Compute& compute) {
  Host host{host_name(), own};
  for (Tensor& tensor : std::exchange(host.run.tensors, {})) {
    const FilePath file = *tensor.file;
    const bool has_values = tensor.source != nullptr;
    host.tensors.push_back({std::move(tensor), file, has_values});
  }
  measure(own.tensors, options, compute, [&](std::size_t i, Outcome<Statistics>&& outcome) {
    host.tensors[i].outcome = std::move(outcome);
    return std::optional<std::size_t>();
  });
  return host;
}

class Merger {
 public:
  void add(Host host) {
    Run& own = host.run;
    if (!host.tensors.empty()) {
      run_.order = std::max(run_.order, own.order);
      run_.order_trusted = run_.order_trusted && own.order_trusted;
      if (run_.order_doubt.empty()) run_.order_doubt = own.order_doubt;
    }
    run_.filtered = run_.filtered || own.filtered;
    run_.world_size = std::max(run_.world_size, own.world_size);
    // Filters may well leave one host nothing.
    const bool idle = host.tensors.empty() && own.filtered && own.errors.size() == 1 &&
                      own.errors[0].reason.topic == Topic::nothing_selected;
    for (Diagnostic& error : own.errors) {
      error.reason.host = host.name;
      (idle ? idle_ : run_.errors).push_back(std::move(error));
    }
    std::ranges::move(own.skipped, std::back_inserter(run_.skipped));
    for (Message& note : own.notes) {
      if (notes_.insert(note).second) run_.notes.push_back(std::move(note));
    }
    std::map<std::pair<Label, Label>, std::size_t> counts;
    for (Measured& measured : host.tensors) {
      const std::size_t place = counts[{measured.tensor.batch, measured.tensor.rank}]++;
      add_tensor(std::move(measured), place, host.name);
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
  void add_tensor(Measured measured, std::size_t place, const std::string& host) {
    Tensor& tensor = measured.tensor;
    std::shared_ptr<const FilePath>& file = files_[measured.file.path];
    if (!file) file = std::make_shared<const FilePath>(std::move(measured.file));
    tensor.file = file;
    Statistics* statistics = std::get_if<Statistics>(&measured.outcome);
    const auto earlier =
        known_.try_emplace({tensor.batch, tensor.rank, tensor.name, tensor.call}, placed_.size());
    if (!earlier.second && statistics != nullptr) {
      const Tensor& twin = placed_[earlier.first->second].second;
      const Statistics* theirs =
          twin.recorded ? twin.recorded.get() : MeasuredSource::statistics_of(twin);
      if (twin.file == file && theirs != nullptr && look_alike(*theirs, *statistics)) return;
      run_.errors.push_back({file->path, tensor.name,
                             fmt::format("{} holds a second tensor of this name, batch, rank and "
                                         "call; put the rank in the paths, as in rank3/",
                                         host),
                             tensor.batch});
    }
    if (statistics == nullptr) {
      std::get<Message>(measured.outcome).host = host;
      tensor.error = std::make_shared<const Message>(std::get<Message>(measured.outcome));
    } else if (measured.has_values) {
      tensor.source = std::make_shared<const MeasuredSource>(nullptr, tensor.shape.size(),
                                                             std::move(*statistics));
    } else {
      tensor.recorded = std::make_shared<const Statistics>(std::move(*statistics));
    }
    placed_.emplace_back(place, std::move(tensor));
  }

  Run run_{.order = Order::manifest, .order_trusted = true};
  /// Each with its place in its pass, by which the ranks are interleaved.
  std::vector<std::pair<std::size_t, Tensor>> placed_;
  std::map<std::tuple<Label, Label, std::string, std::uint32_t>, std::size_t> known_;
  std::map<std::string, std::shared_ptr<const FilePath>> files_;
  std::set<Message> notes_;
  std::vector<Diagnostic> idle_;
};

}  // namespace

bool all_see_the_same(const Run& run, Cluster& cluster) {
  const std::vector<std::string> prints = cluster.exchange(std::to_string(run.fingerprint));
  return std::ranges::count(prints, prints.front()) == std::ssize(prints);
}

Run gather_hosts(const Run& own, const MeasureOptions& options, const Compute& compute) {
  Cluster& cluster = *compute.cluster;
  const std::vector<std::string> prints = cluster.exchange(std::to_string(own.fingerprint));
  const auto leader =
      static_cast<int>(std::ranges::find(prints, prints[cluster.rank()]) - prints.begin());
  const std::unique_ptr<Cluster> neighbours = cluster.split(leader);
  Compute here = compute;
  here.cluster = neighbours.get();
  std::string bytes;
  try {
    Host host = measure_host(own, options, here);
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
