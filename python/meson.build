executable('numcheck', 'launcher.cpp', install: get_option('wheel'))

if not get_option('wheel')
  subdir_done()
endif

install_subdir(
  'numcheck',
  install_dir: python.get_install_dir(),
  exclude_directories: [
    '__pycache__',
    'capture/__pycache__',
    'capture/jax/__pycache__',
    'capture/torch/__pycache__',
    'sink/__pycache__',
  ],
  install_tag: 'python-runtime',
)
