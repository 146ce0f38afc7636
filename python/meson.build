executable('numcheck', 'launcher.cpp', install: get_option('wheel'))

if not get_option('wheel')
  subdir_done()
endif

python.install_sources(
  files(
    'numcheck/__init__.py',
    'numcheck/_array_values.py',
    'numcheck/_checks.py',
    'numcheck/_frames.py',
    'numcheck/_recording.py',
    'numcheck/_reports.py',
    'numcheck/_ring.py',
    'numcheck/_torch.py',
    'numcheck/_torch_gradients.py',
    'numcheck/_torch_scaler.py',
    'numcheck/_torch_values.py',
    'numcheck/_torch_weights.py',
    'numcheck/_writer.py',
    'numcheck/py.typed',
  ),
  subdir: 'numcheck',
)
