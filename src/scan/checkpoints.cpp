#include "src/scan/checkpoints.hpp"

#include <set>
#include <unordered_map>

namespace numcheck {
namespace {

using State = Checkpoint::State;

std::string describe_fault(const Run& run, const Tensor& tensor, FlawSet findings) {
  const Name parameter = run.parameter_of(tensor);
  return fmt::format("{} in {}{}", findings.has(Flaw::nan) ? "NaN" : "Inf", tensor.name,
                     parameter.empty() ? "" : fmt::format(" (of {})", parameter));
}

}  // namespace

void judge_checkpoints(ScanReport& report) {
  Run& run = report.run;
  if (run.checkpoints.empty()) return;
  std::unordered_map<std::string_view, Checkpoint*> owners;
  for (Checkpoint& checkpoint : run.checkpoints) {
    for (const std::string& file : checkpoint.files) owners[file] = &checkpoint;
  }
  for (const Diagnostic& error : run.errors) {
    if (const auto owner = owners.find(error.file); owner != owners.end())
      owner->second->demote(State::unreadable, error.file + " cannot be read in full");
  }
  std::unordered_map<const Checkpoint*, std::size_t> read;
  for (std::size_t i = 0; i < run.tensors.size(); ++i) {
    const auto owner = owners.find(run.tensors[i].file->path);
    if (owner == owners.end()) continue;
    ++read[owner->second];
    const FlawSet findings = report.checks[i].findings;
    if (findings.any_non_finite())
      owner->second->demote(State::abnormal, describe_fault(run, run.tensors[i], findings));
  }
  for (const Suspect& suspect : report.suspects) {
    const Tensor& tensor = run.tensors[suspect.tensor];
    if (const auto owner = owners.find(tensor.file->path); owner != owners.end())
      owner->second->demote(State::doubtful, fmt::format("{}: {}", tensor.name, suspect.evidence));
  }
  std::set<std::string_view> answered;
  for (auto each = run.checkpoints.rbegin(); each != run.checkpoints.rend(); ++each) {
    if (read[&*each] < each->tensors)
      each->demote(State::unchecked, "the scan left out some of its tensors");
    each->last_good = each->state == State::good && answered.insert(each->series).second;
  }
}

}  // namespace numcheck
