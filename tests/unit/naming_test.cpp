#include <doctest/doctest.h>
#include <fmt/format.h>

#include "formats/catalog/order/passes.hpp"
#include "formats/names/labels.hpp"
#include "formats/names/roles.hpp"
#include "numcheck/selection.hpp"

namespace numcheck::test {
namespace {

/// "stem|key|batch|rank"
std::string labels_of(std::string_view stem, std::string_view key = "") {
  const LabelledPath read = take_labels(stem, key);
  const auto text = [](Label label) { return label ? std::to_string(*label) : ""; };
  return fmt::format("{}|{}|{}|{}", read.stem, read.key, text(read.batch), text(read.rank));
}

/// "layer|role" of the first name, read among the others.
std::string role_of(const std::vector<Name>& names) {
  const LayerAndRole reading = read_roles(names).front();
  return fmt::format("{}|{}", reading.layer, name_of(reading.role));
}

}  // namespace

TEST_CASE("batch and rank come out of names") {
  CHECK(labels_of("step_10/fc") == "fc||10|");
  CHECK(labels_of("step/10/fc") == "fc||10|");
  CHECK(labels_of("a/Batch3/fc") == "a/fc||3|");
  CHECK(labels_of("fc_iter=7") == "fc||7|");
  CHECK(labels_of("a/ITERATION-7_fc") == "a/fc||7|");
  CHECK(labels_of("fc_step3.output") == "fc.output||3|");
  CHECK(labels_of("fc.step3.output") == "fc.output||3|");
  CHECK(labels_of("acts_step5", "fc") == "acts|fc|5|");
  CHECK(labels_of("rank0step5/fc") == "fc||5|0");
  CHECK(labels_of("acts", "pass2/rank_1/fc") == "acts|fc|2|1");
  CHECK(labels_of("checkpoint-500/model") == "model||500|");
}

TEST_CASE("words that merely resemble them stay") {
  for (const char* name : {"batch_norm1", "bypass2", "lora_rank16", "low_rank_4", "lora_A_rank8",
                           "low_pass1", "batch2d", "step/10_fc"}) {
    CHECK(labels_of(name) == std::string(name) + "|||");
  }
}

TEST_CASE("a whole part beats a fragment, then the innermost wins") {
  CHECK(labels_of("step_1/x_iter2") == "x_iter2||1|");
  CHECK(labels_of("step_1/batch_2/x") == "step_1/x||2|");
  CHECK(labels_of("a_step1/x_iter2") == "a_step1/x||2|");
  CHECK(labels_of("step_1/acts", "x_iter2") == "acts|x_iter2|1|");
}

TEST_CASE("endings give roles") {
  CHECK(role_of({"h.0.fc.input[0]"}) == "h.0.fc|input");
  CHECK(role_of({"fc.output.0"}) == "fc|output");
  CHECK(role_of({"fc/output"}) == "fc|output");
  CHECK(role_of({"attn.input.hidden_states"}) == "attn|input");
  CHECK(role_of({"fc.grad_output[1]"}) == "fc|grad_output");
  CHECK(role_of({"fc_grad_input_0"}) == "fc|grad_input");
  CHECK(role_of({"fc.bias"}) == "fc|weight");
  CHECK(role_of({"fc.weight.grad"}) == "fc|grad");
  CHECK(role_of({"output"}) == "|output");
  CHECK(role_of({"h.0"}) == "h.0|");
  CHECK(role_of({"position_bias"}) == "position_bias|");
  CHECK(role_of({"fc_bias", "fc_weight"}) == "fc|weight");
}

TEST_CASE("BERT's modules named output are layers") {
  CHECK(role_of({"l.0.output", "l.0.output.dense", "l.0"}) == "l.0.output|");
  CHECK(role_of({"l.0.output.dense", "l.0.intermediate.dense"}) == "l.0.output.dense|");
  CHECK(role_of({"l.0.output.dense.output"}) == "l.0.output.dense|output");
  CHECK(role_of({"l.0.output.output", "l.0.output.dense.output"}) == "l.0.output|output");
  CHECK(role_of({"l.0.output", "l.0.output.output", "l.0.output.dense.output"}) == "l.0|output");
}

TEST_CASE("in name order 2 precedes 10, and children their parent") {
  CHECK(compare_layers("h.2.fc", "h.10.fc") < 0);
  CHECK(compare_layers("h.2.fc", "h.2") < 0);
  CHECK(compare_layers("h.2", "h.20.fc") < 0);
  CHECK(compare_layers("h", "") < 0);
  CHECK(compare_layers("h/2", "h.2") == 0);
}

TEST_CASE("globs take brackets either way") {
  CHECK(glob_matches("*.input[0]", "a/b.input[0]"));
  CHECK(glob_matches("h.[01].*", "h.1.fc"));
  CHECK_FALSE(glob_matches("fc", "fc1"));
}

}  // namespace numcheck::test
