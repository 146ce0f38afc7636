registered = []
subdir('containers')
subdir('layouts')

formats = declare_dependency(
  link_with: static_library(
    'formats',
    files(
      'catalog/checkpoints/checkpoints.cpp',
      'catalog/checkpoints/completeness.cpp',
      'catalog/checkpoints/contents.cpp',
      'catalog/checkpoints/grouping.cpp',
      'catalog/checkpoints/parameters.cpp',
      'catalog/indexes.cpp',
      'catalog/list_files.cpp',
      'catalog/naming.cpp',
      'catalog/open_run.cpp',
      'catalog/order/gradients.cpp',
      'catalog/order/listed.cpp',
      'catalog/order/mtime.cpp',
      'catalog/order/order.cpp',
      'catalog/order/passes.cpp',
      'catalog/other_files.cpp',
      'catalog/positions.cpp',
      'catalog/select.cpp',
      'catalog/store_parts.cpp',
      'catalog/walk.cpp',
      'codecs/chunk_codecs.cpp',
      'codecs/chunk_streams.cpp',
      'codecs/converted.cpp',
      'codecs/gguf_blocks.cpp',
      'codecs/gzip.cpp',
      'codecs/inflate.cpp',
      'codecs/lenient_json.cpp',
      'codecs/text_encodings.cpp',
      'containers/embedded.cpp',
      'containers/file_kinds.cpp',
      'containers/hdf5/helper_pool.cpp',
      'containers/hdf5/protocol.cpp',
      'containers/hdf5/version.cpp',
      'containers/numpy/python_literal.cpp',
      'containers/numpy/type.cpp',
      'containers/pickle/arrays.cpp',
      'containers/pickle/byte_strings.cpp',
      'containers/pickle/floats.cpp',
      'containers/pickle/limits.cpp',
      'containers/pickle/machine.cpp',
      'containers/pickle/training.cpp',
      'containers/pickle/value.cpp',
      'containers/pickle/walk.cpp',
      'containers/raw.cpp',
      'containers/torch/files.cpp',
      'containers/torch/storages.cpp',
      'containers/torch/tensors.cpp',
      'containers/zarr/array.cpp',
      'containers/zarr/chunks.cpp',
      'containers/zarr/metadata.cpp',
      'containers/zarr/names.cpp',
      'containers/zarr/nodes.cpp',
      'containers/zarr/ocdbt.cpp',
      'dump/dump.cpp',
      'dump/index.cpp',
      'dump/raw_files.cpp',
      'dump/statistics_json.cpp',
      'flight/open_job.cpp',
      'flight/rank_dump.cpp',
      'names/labels.cpp',
      'names/roles.cpp',
      'store/bytes.cpp',
      'store/cursor.cpp',
      'store/file.cpp',
      'store/key_value.cpp',
      'store/lines.cpp',
      'store/strided.cpp',
      'store/zip.cpp',
    ),
    registered,
    cpp_pch: '../pch/standard.hpp',
    dependencies: [core, hdf5.partial_dependency(compile_args: true, includes: true), blosc, isal, json, lz4, re2, zstd],
  ),
  dependencies: core,
)

# Debian's shared libhdf5 loads curl and thirty more libraries, which the archive leaves out.
hdf5_library = [hdf5]
debians_hdf5 = dependency('hdf5-serial', version: '==' + hdf5.version(), required: get_option('static_hdf5'))
if debians_hdf5.found()
  archive = [
    hdf5.partial_dependency(compile_args: true, includes: true),
    cxx.find_library('hdf5_serial', static: true, required: false),
    cxx.find_library('sz', required: false),
    cxx.find_library('z', required: false),
    cxx.find_library('dl', required: false),
    threads,
  ]
  trial = '#include <hdf5.h>\nint main() { return H5Dread(H5Fopen("", 0, 0), 0, 0, 0, 0, 0); }'
  if get_option('static_hdf5').enabled() or cxx.links(trial, dependencies: archive, name: 'static HDF5')
    hdf5_library = archive
  endif
endif

hdf5_helper = declare_dependency(
  sources: files(
    'containers/hdf5/helper/attributes.cpp',
    'containers/hdf5/helper/describe.cpp',
    'containers/hdf5/helper/downgrade/block.cpp',
    'containers/hdf5/helper/downgrade/chunk_indexes.cpp',
    'containers/hdf5/helper/downgrade/downgraded_file.cpp',
    'containers/hdf5/helper/downgrade/driver.cpp',
    'containers/hdf5/helper/downgrade/messages.cpp',
    'containers/hdf5/helper/external.cpp',
    'containers/hdf5/helper/fields.cpp',
    'containers/hdf5/helper/filters.cpp',
    'containers/hdf5/helper/handle.cpp',
    'containers/hdf5/helper/image.cpp',
    'containers/hdf5/helper/main.cpp',
    'containers/hdf5/helper/open_dataset.cpp',
    'containers/hdf5/helper/walk.cpp',
  ),
  dependencies: [formats, hdf5_library, blosc, isal, lz4, lzf, zstd],
)
