project(
  'numcheck',
  ['cpp', 'c'],  # Meson needs a C compiler to look for HDF5.
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release'],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  cxx.get_supported_arguments(
    '-Wshadow',
    '-Wnon-virtual-dtor',
    # Designated initialisers leave members to their defaults on purpose.
    '-Wno-missing-field-initializers',
    # GCC 12 reports impossible overlaps inside std::string (GCC bug 105329).
    '-Wno-restrict',
  ),
  language: 'cpp',
)

fmt = dependency('fmt', include_type: 'system')
openmp = dependency('openmp')
threads = dependency('threads')
highway = dependency('libhwy', include_type: 'system')
hdf5 = dependency('hdf5', language: 'c', method: 'pkg-config', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
isal = dependency('libisal', include_type: 'system')
zstd = dependency('libzstd', include_type: 'system')
lz4 = dependency('liblz4', include_type: 'system')
re2 = dependency('re2', include_type: 'system')
eigen = dependency('eigen3', include_type: 'system')
toml = dependency('tomlplusplus', include_type: 'system')
cli11 = dependency('CLI11', include_type: 'system')
lzf = dependency('liblzf', required: false, include_type: 'system')
if not lzf.found()
  lzf = cxx.find_library('lzf', has_headers: 'lzf.h')
endif

includes = include_directories('include', '.')

subdir('src')
subdir('formats')
subdir('cli')

numcheck = executable('numcheck', 'cli/main.cpp', dependencies: cli, install: true)

install_man('man/numcheck.1')
install_subdir('schemas', install_dir: get_option('datadir') / 'numcheck')

subdir('tests')
