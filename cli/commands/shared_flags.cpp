#include <bit>

#include "cli/commands/shared_options.hpp"
#include "cli/flags/values.hpp"
#include "cli/mpi/mpi.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {

namespace {

using Text = const std::string&;

std::optional<int> to_gpu_number(std::string_view device) {
  if (device == "cpu") return std::nullopt;
  if (device == "cuda") return 0;
  const auto number = device.starts_with("cuda:") ? parse_natural(device.substr(5)) : std::nullopt;
  if (!number || *number > 65535) throw Error("'{}' is not cpu, cuda or cuda:N", device);
  return static_cast<int>(*number);
}

}  // namespace

FlagGroup SharedOptions::report_flags() {
  FlagGroup group = {
      "Report",
      {choice_flag("--format", "FORMAT", "table, json, junit or github",
                   {"table", "json", "junit", "github"},
                   [this](std::size_t i) { format_ = static_cast<Format>(i); }),
       {"--json",
        "",
        "Short for --format json",
        [this](Text) { format_ = Format::json; },
        "",
        {},
        {"format"}},
       {"-o,--output", "FILE",
        "Write the report to FILE\nThe file is replaced whole, or not at all.",
        [this](Text v) { destination_ = v; }},
       {"--config", "FILE",
        "Settings and per-name rules in TOML; flags override it\nIts keys are the long flags, at "
        "the top or under a command as in [scan].\nEach [[rule]] has a glob as its name, and any "
        "of allow, exclude, replicas, rtol and atol.\nAn unknown key is an error.",
        [this](Text v) { config_ = v; }},
       {"--all", "", "Leave nothing out of the table", [this](Text) { all_ = true; }},
       choice_flag(
           "--color", "WHEN", "auto, always or never\nAlone it means always.",
           {"auto", "always", "never"}, [this](std::size_t i) { color_ = static_cast<When>(i); },
           "NUMCHECK_COLOR"),
       {"-q,--quiet", "", "No table and no progress: only errors and the exit status",
        [this](Text) { quiet_ = true; }},
       {"-v,--verbose", "", "Print every error and all that was skipped",
        [this](Text) { verbose_ = true; }}}};
  group.flags.front().conflicts_with = {"json"};
  return group;
}

FlagGroup SharedOptions::report_flags_with_html() {
  FlagGroup group = report_flags();
  group.flags.insert(
      group.flags.begin() + 3,
      {"--html", "FILE",
       "Also write the report as one self-contained page\nIt loads nothing from a network.",
       [this](Text v) {
         if (v.empty() || v == "-") throw Error("it needs a file's name");
         page_ = v;
       }});
  return group;
}

FlagGroup SharedOptions::selection_flags() {
  Selection& selection = open.selection;
  return {
      "Selection",
      {{"--include", "GLOB", "Read only the tensors whose name or file matches\nMay be repeated.",
        [&](Text v) { selection.include.push_back(v); }},
       {"--exclude", "GLOB", "Leave these out, even if included\nMay be repeated.",
        [&](Text v) { selection.exclude.push_back(v); }},
       {"--batches", "LIST", "Read only these batches, as in 10-20,25",
        [&](Text v) { selection.batches.add(v); }},
       {"--ranks", "LIST", "Read only these ranks", [&](Text v) { selection.ranks.add(v); }}}};
}

FlagGroup SharedOptions::reading_flags() {
  RawOptions& raw = open.raw;
  return {"Reading",
          {{"--pattern", "PATTERN",
            "How to read names, as in 'it{batch}/{index}-{layer}.{role}.bin'\nIt applies to paths "
            "and keys, and may also hold {rank}, {call}, {dtype}, {shape} and *.",
            [this](Text v) { open.pattern = v; }},
           choice_flag("--order", "EVIDENCE",
                       "manifest, index, container, mtime, address or name\nThe order of execution "
                       "is taken from this. The default is the first of them that the dump has.",
                       {"manifest", "index", "container", "mtime", "address", "name"},
                       [this](std::size_t i) { open.order = static_cast<Order>(i); }),
           {"--dtype", "DTYPE",
            "The type of raw files and opaque values\nOne of " + dtype_names() +
                ", or the NumPy or torch spelling.\nA float of one or two bytes also applies to "
                "NumPy's integers of that size.",
            [&](Text v) { raw.dtype = to_dtype(v); }, "", dtype_choices(false)},
           {"--shape", "SHAPE", "The shape of raw files, as in 2x768",
            [&](Text v) {
              raw.shape = parse_shape(v);
              if (!raw.shape) throw Error("'{}' is not a shape such as 2x768", v);
            }},
           {"--offset", "BYTES", "Where the values start in raw files",
            [&](Text v) { raw.offset = static_cast<std::uint64_t>(to_integer(v, 0)); }},
           choice_flag("--endian", "ORDER", "little or big, for raw files", {"little", "big"},
                       [&](std::size_t i) {
                         raw.endian = i == 0 ? std::endian::little : std::endian::big;
                       }),
           {"--strict", "",
            "Make unknown binary files errors, and scan's suspects findings\nA suspect is finite "
            "but very probably broken, as a weight of zeros is.",
            [this](Text) { open.strict = true; }}}};
}

FlagGroup SharedOptions::thread_flags() {
  constexpr int kMostThreads = 1024;
  return {"Speed",
          {{"--threads", "N",
            "Threads to use; all the cores by default\nThose are the cores that the affinity mask "
            "and the cgroup allow.",
            [this](Text v) { open.threads = static_cast<int>(to_integer(v, 1, kMostThreads)); },
            "NUMCHECK_THREADS"},
           {"--simd", "TARGET", "An instruction set from --version; the widest by default",
            [](Text v) { use_simd_target(v); }, "NUMCHECK_SIMD"}}};
}

FlagGroup SharedOptions::compute_flags() {
  FlagGroup group = thread_flags();
  group.flags.insert(
      group.flags.end(),
      {{"--device",
        "DEVICE",
        "cpu, cuda or cuda:N; cpu by default",
        [this](Text v) { gpu_number_ = to_gpu_number(v); },
        "NUMCHECK_DEVICE",
        {"cpu", "cuda"}},
       {"--gpu-memory-limit-mb", "N",
        "The most GPU memory to take for values (64)\nIt is in MiB, and at least 2. As much host "
        "memory is pinned.",
        [this](Text v) { gpu_memory_mb_ = static_cast<std::uint64_t>(to_integer(v, 2)); },
        "NUMCHECK_GPU_MEMORY_LIMIT_MB"},
       {"--mpi", "",
        "Divide the work among the processes of mpirun or srun\nThe first one reports.", [](Text) {
          if (own_cluster() == nullptr)
            throw Error(
                "this installation has no MPI; build numcheck again where mpicc is on PATH");
        }}});
  return group;
}

}  // namespace numcheck::cli
