#pragma once

#include <string_view>

#include "formats/containers/container.hpp"
#include "formats/containers/file_traits.hpp"

namespace numcheck {

/// The log of Hugging Face's Trainer, which it writes last of a checkpoint's files.
inline constexpr std::string_view kTrainerState = "trainer_state.json";

/// The container that the name's extension promises, or null.
const Container* container_by_extension(std::string_view path);

bool has_raw_extension(std::string_view path);

/// Whether a file of this name may hold tensors, so that failing to read it is an error.
bool suggests_tensors(std::string_view path);

/// `path` less its extension, if that is one of a tensor file.
std::string_view strip_known_extension(std::string_view path);
/// Without .gz and the like.
std::string_view strip_archive_extension(std::string_view path);

}  // namespace numcheck
