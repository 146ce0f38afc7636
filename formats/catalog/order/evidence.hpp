#pragma once

// One function for each kind of evidence. Each takes passes in name order and sorts them by its
// evidence; if that is not usable, their order is unspecified. Evidence that the user has `forced`
// is usable whenever it exists.

#include <vector>

#include "formats/catalog/order/passes.hpp"

namespace numcheck {

Evidence order_by_manifest(std::vector<Pass>& passes, bool forced);
Evidence order_by_index(std::vector<Pass>& passes, bool forced);
Evidence order_by_container(std::vector<Pass>& passes, bool forced);
Evidence order_by_mtime(std::vector<Pass>& passes, bool forced);
Evidence order_by_address(std::vector<Pass>& passes, bool forced);
Evidence order_by_name(std::vector<Pass>& passes, bool forced);

/// Gradients that are listed in model order were computed in reverse. Puts them so, and returns
/// whether there were any. Without `assume`, that needs evidence of the model's order.
bool reverse_listed_gradients(Pass& pass, bool assume);

}  // namespace numcheck
