executable('numcheck', 'launcher.cpp', install: get_option('wheel'))

if not get_option('wheel')
  subdir_done()
endif

caches = run_command(
  'find',
  meson.current_source_dir() / 'numcheck',
  '-name', '__pycache__',
  '-printf', '%P\n',
  check: true,
).stdout().split()

install_subdir(
  'numcheck',
  install_dir: python.get_install_dir(),
  exclude_directories: caches,
  install_tag: 'python-runtime',
)
