doctest_found = cxx.has_header('doctest/doctest.h', required: get_option('tests').enabled())
if get_option('tests').disabled() or not doctest_found
  subdir_done()
endif

unit_tests = executable(
  'unit_tests',
  files(
    'unit/catalog_test.cpp',
    'unit/cause_test.cpp',
    'unit/compare_kernel_test.cpp',
    'unit/divergences_test.cpp',
    'unit/gpu_batching_test.cpp',
    'unit/main.cpp',
    'unit/naming_test.cpp',
    'unit/origin_test.cpp',
    'unit/pairing_test.cpp',
    'unit/precision_test.cpp',
    'unit/rounding_test.cpp',
    'unit/scan_kernel_test.cpp',
    'unit/schedule_test.cpp',
  ),
  dependencies: [analysis, formats],
  override_options: ['optimization=1'],
  build_by_default: false,
)
test('unit', unit_tests, timeout: 600)

if cxx.get_id() == 'clang' and get_option('b_sanitize') != 'none'
  executable(
    'fuzz',
    'fuzz/fuzz.cpp',
    '../cli/mpi/hand_over.cpp',
    '../formats/containers/hdf5/helper/downgrade/block.cpp',
    '../formats/containers/hdf5/helper/downgrade/messages.cpp',
    '../formats/containers/hdf5/helper/filters.cpp',
    dependencies: [cli, hdf5, blosc, isal, lz4, lzf, zstd],
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
else
  # So that it has a compile command, which clang-tidy needs.
  static_library('fuzz', 'fuzz/fuzz.cpp', dependencies: [cli, hdf5, isal], build_by_default: false)
endif

executable('floor', 'bench/floor.cpp', dependencies: [core, highway, openmp], build_by_default: false)

test_python = import('python').find_installation(
  'python3',
  modules: ['gguf', 'h5py', 'hdf5plugin', 'jsonschema', 'ml_dtypes', 'onnx', 'pytest', 'safetensors', 'tensorstore', 'zarr'],
  required: false,
)
if test_python.found()
  test(
    'e2e',
    test_python,
    args: ['-m', 'pytest', '-q', 'tests/e2e'],
    env: {'NUMCHECK': numcheck.full_path()},
    depends: numcheck,
    workdir: meson.project_source_root(),
    timeout: 900,
  )
else
  message('The end-to-end tests need requirements/test.txt; ./dev test installs it and runs them.')
endif
