core = declare_dependency(
  link_with: static_library(
    'core',
    files(
      'core/dtype.cpp',
      'core/frames.cpp',
      'core/parallel.cpp',
      'core/run.cpp',
      'core/selection.cpp',
      'core/shape.cpp',
      'core/text.cpp',
    ),
    include_directories: includes,
    dependencies: [fmt, openmp],
  ),
  include_directories: includes,
  dependencies: [fmt, threads],
)

analysis = declare_dependency(
  link_with: static_library(
    'analysis',
    files(
      'engine/box_scan.cpp',
      'engine/measure.cpp',
      'engine/tiling.cpp',
      'kernels/flaws.cpp',
      'kernels/scan_kernel.cpp',
      'kernels/targets.cpp',
      'scan/culprit.cpp',
      'scan/judge.cpp',
      'scan/notes.cpp',
      'scan/scan.cpp',
      'scan/summaries.cpp',
    ),
    dependencies: [core, highway, openmp],
  ),
  dependencies: core,
)
