#include "formats/containers/hdf5/helper/describe.hpp"

#include <algorithm>
#include <filesystem>

#include "formats/containers/hdf5/helper/external.hpp"
#include "formats/containers/hdf5/helper/fields.hpp"
#include "numcheck/error.hpp"
#include "src/base/text.hpp"

namespace numcheck::hdf5 {
namespace {

/// libhdf5 reads a missing source of a virtual dataset as the fill value, which would look clean.
/// Returns how many bytes the sources store.
std::uint64_t require_virtual_sources(hid_t dataset, hid_t creation) {
  const std::filesystem::path own = file_name_of(dataset);
  std::uint64_t stored = 0;
  std::size_t count = 0;
  check(H5Pget_virtual_count(creation, &count));
  for (std::size_t i = 0; i < count; ++i) {
    const std::filesystem::path file = get_text([&](char* text, std::size_t size) {
      return H5Pget_virtual_filename(creation, i, text, size);
    });
    const std::string name = get_text([&](char* text, std::size_t size) {
      return H5Pget_virtual_dsetname(creation, i, text, size);
    });
    // It then has as many sources as happen to exist, which are given the benefit of the doubt.
    if (contains(file.string() + name, "%b")) {
      stored = std::max<std::uint64_t>(stored, 1 << 26);
      continue;
    }
    const auto has_source = [&](const std::filesystem::path& path) {
      try {
        // libhdf5 will open it with the driver of the virtual dataset's file.
        const Handle source = open_file(path, is_downgraded(dataset));
        stored += H5Dget_storage_size(Handle(H5Oopen(source, name.c_str(), H5P_DEFAULT)));
        return true;
      } catch (const TooNew&) {
        throw;
      } catch (const Error&) {
        return false;
      }
    };
    if (file == "." ? has_source(own)
                    : has_source(own.parent_path() / file) ||
                          has_source(own.parent_path() / file.filename()) || has_source(file)) {
      continue;
    }
    throw Error(
        "it is a virtual dataset whose source, {} in {}, is missing; put that file beside this one",
        name, file.string());
  }
  return stored;
}

/// Datasets that were mostly never written cost no disk, but would take hours to read.
void require_plausible_size(std::uint64_t declared, std::uint64_t stored,
                            std::uint64_t& unbacked_left) {
  constexpr std::uint64_t kBestRatio = 50'000;
  if (declared / kBestRatio <= stored) return;
  if (declared > unbacked_left) {
    throw Error(Remedy::exclude,
                "it declares {} bytes but stores {}, so nearly all of it was never written; resize "
                "it to what was",
                declared, stored);
  }
  unbacked_left -= declared;
}

}  // namespace

void describe_dataset(hid_t dataset, const Place& place, std::uint64_t& unbacked_left, Send send) {
  const Handle space(H5Dget_space(dataset));
  if (H5Sget_simple_extent_type(space) == H5S_NULL) {
    return send(Remark{Remark::Kind::skipped, place.path, "a dataset without a shape or values"});
  }
  const Handle creation(H5Dget_create_plist(dataset));
  const Handle type(H5Dget_type(dataset));
  const H5D_layout_t layout = H5Pget_layout(creation);
  Dataset result{.path = place.path,
                 .shape = shape_of(space),
                 .chunk = chunk_shape(creation),
                 .linked_file = place.linked ? file_name_of(dataset) : "",
                 .address = place.header_address,
                 .group = place.group,
                 .in_written_order = place.in_written_order};
  const std::uint64_t declared = checked_product(element_count(result.shape), H5Tget_size(type));
  const std::uint64_t stored = H5Dget_storage_size(dataset);
  if (layout == H5D_VIRTUAL) {
    require_plausible_size(declared, require_virtual_sources(dataset, creation), unbacked_left);
  } else {
    require_plausible_size(declared, stored, unbacked_left);
    if (declared > 0 && stored == 0) {
      send(Remark{.message = "datasets that were never written read as their fill value"});
    }
  }
  find_external_files(dataset, creation);
  std::optional<std::uint64_t> offset;
  if (layout == H5D_CONTIGUOUS && stored >= declared && stored > 0 &&
      H5Pget_external_count(creation) == 0) {
    offset = H5Dget_offset(dataset);
    // Either may fill an earlier gap, so the later says more about when it was written.
    result.address = std::max(result.address, *offset);
  }

  const std::vector<Field> fields = fields_of(type);
  for (result.field = 0; result.field < fields.size(); ++result.field) {
    const Field& field = fields[result.field];
    if (field.kind != Field::Kind::tensor) {
      send(Remark{
          field.kind == Field::Kind::not_numeric ? Remark::Kind::skipped : Remark::Kind::error,
          place.path + field.name, field.reason});
      continue;
    }
    result.field_name = field.name;
    result.dtype = field.dtype;
    result.element = field.element;
    result.inner_shape = field.inner_shape;
    result.offset = field.as_stored && !place.linked ? offset : std::nullopt;
    send(result);
  }
}

}  // namespace numcheck::hdf5
