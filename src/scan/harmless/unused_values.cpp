#include "src/scan/harmless/unused_values.hpp"

#include <algorithm>

#include "src/classify/caches.hpp"

namespace numcheck {
namespace {

/// What did harm is never excused.
bool is_open_to_doubt(const ScanReport& report, std::size_t i) {
  const Tensor& tensor = report.run.tensors[i];
  if (!report.checks[i].findings.any_non_finite() || !tensor.has_values()) return false;
  const Operation* operation = report.run.operation_of(tensor);
  return operation == nullptr || !operation->link;
}

std::size_t hash_of_values(const Run& run, Pass pass) {
  std::size_t hash = 0;
  for (const std::size_t i : pass) {
    const Statistics statistics = *run.tensors[i].statistics;
    const auto figure = [](Number value) {
      return is_known(value) ? static_cast<double>(value) : 0;
    };
    hash = hash_of(hash, run.tensors[i].id().hash(), statistics.non_finite(),
                   statistics.first[Flaw::nan], figure(statistics.mean), figure(statistics.l2));
  }
  return hash;
}

}  // namespace

void excuse(TensorCheck& check, FlawSet flaws, Harmless why) {
  FlawSet kept;
  for (const Flaw flaw : kFlaws) {
    if (!check.findings.has(flaw)) continue;
    (flaws.has(flaw) ? check.allowed : kept).add(flaw);
    if (flaws.has(flaw)) check.harmless = why;
  }
  check.findings = kept;
}

std::vector<std::size_t> UnusedValues::members_of(PassId pass) const {
  const std::vector<Tensor>& tensors = report_.run.tensors;
  std::vector<std::size_t> members;
  std::size_t i =
      std::ranges::lower_bound(tensors, pass.batch, {}, &Tensor::batch) - tensors.begin();
  for (; i < tensors.size() && tensors[i].batch == pass.batch; ++i) {
    if (tensors[i].rank == pass.rank) members.push_back(i);
  }
  return members;
}

bool UnusedValues::has_mask(PassId pass) const {
  const auto is_mask = [&](std::size_t i) {
    return names_padding_mask(report_.run.tensors[i], *options_.mask);
  };
  return std::ranges::any_of(members_of(pass), is_mask) ||
         std::ranges::any_of(members_of({{}, pass.rank}), is_mask);
}

bool UnusedValues::might_excuse(std::size_t tensor) const {
  const Tensor& bad = report_.run.tensors[tensor];
  return options_.mask && is_open_to_doubt(report_, tensor) &&
         (is_kv_cache(bad) || (may_be_padded(bad) && has_mask(bad.pass())));
}

ScanReport::Pending UnusedValues::awaits_mask(std::size_t tensor) const {
  using Pending = ScanReport::Pending;
  const std::vector<Tensor>& tensors = report_.run.tensors;
  const Tensor& bad = tensors[tensor];
  if (!options_.mask || !is_open_to_doubt(report_, tensor) || bad.shape.size() < 2)
    return Pending::no;
  const Statistics statistics = *bad.statistics;
  const bool is_past = std::ranges::any_of(tensors, [&](const Tensor& other) {
    return other.rank == bad.rank && other.batch > bad.batch;
  });
  if (is_past || statistics.non_finite() == statistics.count) return Pending::no;
  if (is_kv_cache(bad)) return Pending::possibly;
  if (!may_be_padded(bad) || has_mask(bad.pass())) return Pending::no;
  if (std::ranges::any_of(
          tensors, [&](const Tensor& other) { return names_padding_mask(other, *options_.mask); }))
    return Pending::probably;
  const bool fills_rows = statistics.non_finite() % bad.shape.get().back() == 0;
  return fills_rows || !options_.mask->empty() ? Pending::possibly : Pending::no;
}

std::vector<PaddingMask> UnusedValues::masks_of(Pass pass) {
  const Run& run = report_.run;
  const PassId id = run.tensors[pass.front()].pass();
  const auto is_mask = [&](std::size_t i) {
    return names_padding_mask(run.tensors[i], *options_.mask);
  };
  if (std::ranges::any_of(pass, is_mask)) return read_pass_masks(run, pass, *options_.mask);
  const auto shared = masks_of_every_batch_.try_emplace(id.rank);
  if (shared.second)
    shared.first->second = read_pass_masks(run, members_of({{}, id.rank}), *options_.mask);
  return shared.first->second;
}

std::vector<Doubted> UnusedValues::find_readings(Pass pass, Pass wanted) {
  const Run& run = report_.run;
  if (!has_encoder_) has_encoder_ = has_encoder(run);
  const std::vector<PaddingMask> masks = masks_of(pass);
  const PaddedRows rows(run, pass, masks, *has_encoder_);
  std::optional<UnusedSlots> slots;
  std::vector<Doubted> found;
  for (const std::size_t i : wanted) {
    const Tensor& tensor = run.tensors[i];
    Doubted doubted{i, Harmless::padded_rows, rows.readings_of(tensor)};
    if (is_kv_cache(tensor)) {
      if (!history_) history_.emplace(run);
      if (!slots) slots.emplace(run, pass, masks, *history_, *has_encoder_);
      std::vector<Reading> readings = slots->readings_of(tensor);
      // A cache that is just as long as its mask is read like any other tensor.
      if (!readings.empty() && (doubted.readings.empty() || doubted.readings[0].is_doubtful ||
                                doubted.readings[0].layout.strides == readings[0].layout.strides))
        doubted = {i, Harmless::unused_slots, std::move(readings)};
    }
    if (!doubted.readings.empty()) found.push_back(std::move(doubted));
  }
  return found;
}

std::size_t UnusedValues::key_of(std::size_t tensor, std::size_t pass_hash) const {
  return hash_of(pass_hash, report_.run.tensors[tensor].id().hash());
}

/// Returns whether it was excused before, as it then is again.
bool UnusedValues::recall(std::size_t tensor, std::size_t pass_hash) {
  const auto known = before_->find(key_of(tensor, pass_hash));
  if (known == before_->end()) return false;
  excuse(report_.checks[tensor], known->second.first, known->second.second);
  return true;
}

void UnusedValues::excuse_between(std::size_t begin, std::size_t end) {
  if (!options_.mask) return;
  const Run& run = report_.run;
  struct Members {
    std::vector<std::size_t> all, bad;
  };
  std::map<PassId, Members> passes;
  for (std::size_t i = begin; i < end; ++i) {
    if (is_open_to_doubt(report_, i)) passes[run.tensors[i].pass()].bad.push_back(i);
  }
  if (passes.empty()) return;
  for (std::size_t i = begin; i < end; ++i) {
    const auto pass = passes.find(run.tensors[i].pass());
    if (pass != passes.end()) pass->second.all.push_back(i);
  }
  std::vector<Doubted> doubted;
  std::vector<std::size_t> keys;
  for (auto& entry : passes) {
    Members& members = entry.second;
    const std::size_t hash = before_ != nullptr ? hash_of_values(run, members.all) : 0;
    if (before_ != nullptr)
      std::erase_if(members.bad, [&](std::size_t i) { return recall(i, hash); });
    if (members.bad.empty()) continue;
    for (Doubted& each : find_readings(members.all, members.bad)) {
      if (!each.readings[0].is_doubtful) readings_.emplace(each.tensor, each.readings[0]);
      if (!could_be_unused(run.tensors[each.tensor], each)) continue;
      keys.push_back(key_of(each.tensor, hash));
      doubted.push_back(std::move(each));
    }
  }
  const std::vector<FlawSet> unused = find_unused_flaws(run, doubted, compute_);
  for (std::size_t i = 0; i < doubted.size(); ++i) {
    TensorCheck& check = report_.checks[doubted[i].tensor];
    excuse(check, unused[i], doubted[i].kind);
    if (!check.abnormal()) readings_.erase(doubted[i].tensor);
    if (before_ != nullptr && !check.abnormal()) (*before_)[keys[i]] = {unused[i], doubted[i].kind};
  }
}

bool UnusedValues::point_at_real_token(std::size_t tensor) {
  const auto found = readings_.find(tensor);
  if (found == readings_.end() || !is_open_to_doubt(report_, tensor)) return false;
  Tensor& bad = report_.run.tensors[tensor];
  const Reading& reading = found->second;
  if (!reading.is_unused(unravel(*report_.checked(tensor).first_bad(), bad.shape))) return true;
  const std::optional<FirstPositions> used =
      find_first_used(report_.run, tensor, reading, compute_);
  if (!used) return false;
  Statistics statistics = *bad.statistics;
  bool has_any = false;
  for (const Flaw flaw : FirstPositions::kLocated) {
    if ((*used)[flaw] == kNowhere) continue;
    statistics.first[flaw] = (*used)[flaw];
    has_any = true;
  }
  bad.statistics = statistics;
  return has_any;
}

}  // namespace numcheck
