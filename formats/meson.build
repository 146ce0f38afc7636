formats = declare_dependency(
  link_with: static_library(
    'formats',
    files(
      'dump.cpp',
      'figures_json.cpp',
      'file_kinds.cpp',
      'flight/open_job.cpp',
      'flight/rank_dump.cpp',
      'gguf/blocks.cpp',
      'gguf/container.cpp',
      'hdf5/container.cpp',
      'hdf5/helper_pool.cpp',
      'hdf5/protocol.cpp',
      'hdf5/version.cpp',
      'io/bytes.cpp',
      'io/cursor.cpp',
      'io/derived.cpp',
      'io/encodings.cpp',
      'io/file.cpp',
      'io/inflate.cpp',
      'io/lines.cpp',
      'io/strided.cpp',
      'io/zip.cpp',
      'layouts/checkpoints.cpp',
      'layouts/describers.cpp',
      'layouts/manifest.cpp',
      'layouts/manifest_file.cpp',
      'layouts/model_debugger.cpp',
      'layouts/msprobe.cpp',
      'layouts/overflow_log.cpp',
      'layouts/paddle_log.cpp',
      'layouts/pattern.cpp',
      'layouts/qnn.cpp',
      'layouts/saved_report.cpp',
      'layouts/sglang.cpp',
      'layouts/sglang_dims.cpp',
      'layouts/shards.cpp',
      'list_files.cpp',
      'naming/labels.cpp',
      'naming/names.cpp',
      'naming/positions.cpp',
      'naming/roles.cpp',
      'npy.cpp',
      'npz.cpp',
      'numpy_type.cpp',
      'open_run.cpp',
      'ordering/gradients.cpp',
      'ordering/listed.cpp',
      'ordering/mtime.cpp',
      'ordering/order.cpp',
      'ordering/passes.cpp',
      'paddle.cpp',
      'pickle/arrays.cpp',
      'pickle/container.cpp',
      'pickle/machine.cpp',
      'pickle/value.cpp',
      'pickle/walk.cpp',
      'polygraphy.cpp',
      'python_literal.cpp',
      'raw.cpp',
      'safetensors.cpp',
      'select.cpp',
      'torch/checkpoint.cpp',
      'torch/files.cpp',
      'torch/tensors.cpp',
      'walk.cpp',
    ),
    cpp_pch: '../pch/standard.hpp',
    dependencies: [core, hdf5.partial_dependency(compile_args: true, includes: true), isal, json, re2],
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
    'hdf5/helper/describe.cpp',
    'hdf5/helper/fields.cpp',
    'hdf5/helper/filters.cpp',
    'hdf5/helper/handle.cpp',
    'hdf5/helper/main.cpp',
    'hdf5/helper/open_dataset.cpp',
    'hdf5/helper/walk.cpp',
  ),
  dependencies: [formats, hdf5_library, isal, lz4, lzf, zstd],
)
