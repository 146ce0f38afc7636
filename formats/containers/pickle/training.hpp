#pragma once

// What a pickled checkpoint holds besides its tensors.

#include "formats/containers/container.hpp"
#include "formats/containers/pickle/pickle.hpp"
#include "numcheck/settings.hpp"

namespace numcheck::pickle {

/// Whether the next step would ruin the weights with this number at this key.
bool is_bad_setting(std::string_view key, double number);

Entry scalar_entry(std::string key, double number);

/// `key` leads to an optimizer's `groups`, or to something in them.
void add_optimizer(std::string_view key, Value groups, SavedTraining& training);

Label global_step_of(Value root);

}  // namespace numcheck::pickle
