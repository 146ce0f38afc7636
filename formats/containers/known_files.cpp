#include "formats/containers/known_files.hpp"

#include <algorithm>
#include <map>

#include <isa-l/crc.h>

#include "formats/containers/file_traits.hpp"
#include "formats/containers/npy.hpp"
#include "src/base/paths.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

using namespace std::string_view_literals;
using Text = std::string_view;
using Texts = std::initializer_list<Text>;

bool has_at(Text head, std::size_t at, Texts magics) {
  return head.size() >= at && std::ranges::any_of(magics, [&](Text magic) {
           return head.substr(at).starts_with(magic);
         });
}

bool is_named(Text path, Texts names) { return std::ranges::count(names, base_name(path)) > 0; }

bool is_below(Text path, Text folder) {
  for (std::size_t at = 0; (at = path.find(folder, at)) != Text::npos; ++at) {
    if ((at == 0 || path[at - 1] == '/') && has_at(path, at + folder.size(), {"/"})) return true;
  }
  return false;
}

bool is_empty_marker(Text path, Text head) { return head.empty() && is_below(path, ".no_exist"); }

bool is_path_file(Text path, Text head) {
  return path.ends_with(".pth") && is_document(head) &&
         (is_below(path, "site-packages") || is_below(path, "dist-packages") ||
          has_at(head, 0, {"import ", "/", "./", "../"}));
}

bool is_finder_file(Text path, Text head) {
  return head.starts_with("\0\0\0\1Bud1"sv) || is_named(path, {".DS_Store", "Thumbs.db"});
}

bool is_tensorboard_log(Text path, Text /*head*/) {
  return contains(base_name(path), ".tfevents.") || path.ends_with(".xplane.pb");
}

/// SentencePiece's first field is a piece, whose first field is its text.
bool is_tokenizer(Text path, Text head) {
  return has_at(head, 0, {"\n"}) && has_at(head, 2, {"\n"}) && has_extension(path, ".model .spm");
}

bool is_media(Text path, Text head) {
  return has_extension(path, ".png .jpg .jpeg .gif .webp .bmp .ico .pdf .mp4 .wav .mp3 .flac") &&
         (has_at(head, 0,
                 {"\x89PNG", "\xFF\xD8\xFF", "GIF8", "RIFF", "BM", "\0\0\1\0"sv, "%PDF-", "ID3",
                  "fLaC"}) ||
          has_at(head, 4, {"ftyp"}));
}

/// A record starts with its length, and then the masked CRC-32C of that.
bool is_tfrecord(Text /*path*/, Text head) {
  if (head.size() < 12) return false;
  auto length = load_little<std::uint64_t>(head, 0);
  const std::uint32_t crc = ~crc32_iscsi(reinterpret_cast<unsigned char*>(&length), 8, ~0U);
  return load_little<std::uint32_t>(head, 8) == ((crc >> 15) | (crc << 17)) + 0xA282EAD8;
}

/// The version of its format, then the name of its producer.
bool is_onnx(Text /*path*/, Text head) {
  if (head.size() < 8 || head[0] != 8 || head[1] < 3 || head[1] > 20 || head[2] != '\x12')
    return false;
  const std::size_t length = static_cast<unsigned char>(head[3]);
  return length >= 3 && is_document(head.substr(4, length)) &&
         has_at(head, 4 + length, {"\x1A", "\"", "(", "2", ":"});
}

bool is_onnx_text(Text path, Text head) {
  return has_extension(path, ".onnxtxt .onnxtext .onnxjson .textproto .txtpb .prototxt .pbtxt") &&
         contains(head, "ir_version");
}

/// Flax packs an array as extension 1, which holds its shape, its type's name and its bytes.
bool is_flax_msgpack(Text /*path*/, Text head) {
  const bool starts_map = !head.empty() && ((head[0] & 0xF0) == 0x80 || head[0] == '\xDE');
  return starts_map && contains(head, "\x01\x93") &&
         (contains(head, "float") || contains(head, "int32"));
}

bool is_pickle(Text /*path*/, Text head) {
  return has_at(head, 0, {"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"}) &&
         has_at(head, 2, {"(", "c", "]", "}", ")", "\x95", "\x8A\x0A"});
}

bool is_zarr_array(Text path, Text head) {
  return is_named(path, {".zarray"}) ||
         (is_named(path, {"zarr.json"}) && !contains(head, "\"group\""));
}

/// Git leaves such a text in place of a large file that was not fetched.
bool is_lfs_pointer(Text /*path*/, Text head) {
  return head.starts_with("version https://git-lfs.");
}

bool is_manifest(Text /*path*/, Text head) {
  const std::size_t brace = head.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  return has_at(head, brace, {"{"}) && contains(head, "\"numcheck_manifest\"");
}

constexpr Holds kNone = Holds::no_tensors;

/// The first row that fits a file applies. A container that recognises it comes before them all.
const std::vector<FileKind>& kinds() {
  static const std::vector<FileKind> table = {
      {"a file manager's metadata", kNone, "", is_finder_file},
      {"a marker of Hugging Face's cache", kNone, "", is_empty_marker},
      {"a list of Python's paths", kNone, "", is_path_file},
      {"compiled Python", kNone, ".pyc"},
      {"a TensorBoard log", kNone, "", is_tensorboard_log},
      {"a Weights & Biases log", kNone, ".wandb"},
      {"a tokenizer", kNone, "", is_tokenizer},
      {"a picture, a sound or a document", kNone, "", is_media},
      {"a SavedModel's metadata", kNone, "",
       [](Text path, Text) {
         return is_named(path, {"fingerprint.pb", "keras_metadata.pb"});
       }},

      {"a Git LFS pointer", Holds::anything, "", is_lfs_pointer,
       "fetch the file with git lfs pull"},

      {.name = "a manifest under another name",
       .matches = is_manifest,
       .remedy = "rename it to numcheck.jsonl"},
      {.name = "an ONNX model or tensor", .matches = is_onnx},
      {.name = "an ONNX model as text", .matches = is_onnx_text, .remedy = "save it as .onnx"},
      {.name = "the values of an ONNX model",
       .extensions = ".onnx_data",
       .matches = [](Text path, Text) { return path.ends_with(".onnx.data"); },
       .remedy = "scan it together with its model"},
      {.name = "an ONNX Runtime model",
       .extensions = ".ort",
       .matches = [](Text, Text head) { return has_at(head, 4, {"ORTM"}); }},
      {.name = "a Zarr array", .matches = is_zarr_array},
      {.name = "an Orbax checkpoint",
       .extensions = ".ocdbt",
       .matches = [](Text, Text head) { return has_at(head, 0, {"\x0C\xDB\x3A\x2A"}); }},
      {.name = "a msgpack file", .extensions = ".flax", .matches = is_flax_msgpack},
      {.name = "a TensorFlow checkpoint",
       .matches =
           [](Text path, Text) {
             return contains(base_name(path), ".data-0") && contains(path, "-of-");
           }},
      {.name = "a TensorFlow graph or another protobuf file", .extensions = ".pb"},
      {.name = "a TensorFlow Lite model",
       .extensions = ".tflite .lite",
       .matches = [](Text, Text head) { return has_at(head, 4, {"TFL3"}); }},
      {.name = "a TFRecord file", .extensions = ".tfrecord .tfrecords", .matches = is_tfrecord},
      {.name = "a Parquet table",
       .extensions = ".parquet",
       .matches = [](Text, Text head) { return has_at(head, 0, {"PAR1"}); }},
      {.name = "an Arrow or Feather table",
       .extensions = ".arrow .arrows .feather",
       .matches =
           [](Text, Text head) {
             return has_at(head, 0, {"ARROW1", "FEA1"});
           }},
      {.name = "a MATLAB file",
       .extensions = ".mat",
       .matches = [](Text, Text head) { return has_at(head, 0, {"MATLAB 5.0 MAT-file"}); },
       .remedy = "save it with -v7.3, which is HDF5"},
      {.name = "a classic NetCDF file",
       .extensions = ".nc .cdf",
       .matches =
           [](Text, Text head) {
             return has_at(head, 0, {"CDF\1", "CDF\2", "CDF\5"});
           },
       .remedy = "save it as NetCDF-4, which is HDF5"},
      {.name = "a FITS file",
       .extensions = ".fits",
       .matches = [](Text, Text head) { return has_at(head, 0, {"SIMPLE  =  "}); }},
      {.name = "a NIfTI image", .extensions = ".nii"},
      {.name = "a NeMo model", .extensions = ".nemo", .remedy = "untar it and scan the folder"},
      {.name = "a joblib file", .extensions = ".joblib .z"},
      {.name = "a Core ML model", .extensions = ".mlmodel"},
      {.name = "a TensorRT engine",
       .extensions = ".engine .plan .trt",
       .matches =
           [](Text, Text head) {
             return has_at(head, 0, {"ftrt", "ptrt"});
           }},
      {.name = "an ExecuTorch program",
       .extensions = ".pte .ptd",
       .matches = [](Text, Text head) { return has_at(head, 4, {"ET12"}); }},
      {.name = "a GGML model from before GGUF",
       .extensions = ".ggml",
       .matches =
           [](Text, Text head) {
             return has_at(head, 0, {"lmgg", "fmgg", "tjgg"});
           },
       .remedy = "convert it to GGUF"},
      {.name = "a framework's own model file",
       .extensions = ".caffemodel .t7 .params .pdiparams .dlc .mnn .rknn .mindir .ubj .mpk .jld2"},
      {.name = "a pickle that is cut short or has other data in it",
       .matches =
           [](Text path, Text head) {
             return is_pickle(path, head) && (contains(head, "numpy") || contains(head, "torch"));
           }},
  };
  return table;
}

/// Indexed, since it is asked of each of a dump's raw files.
const FileKind* kind_by_extension(Text path) {
  static const auto index = [] {
    std::map<Text, const FileKind*> rows;
    for (const FileKind& kind : kinds()) {
      for (const Text extension : split(kind.extensions, ' ')) rows.emplace(extension, &kind);
    }
    rows.erase("");
    return rows;
  }();
  const auto found = index.find(to_lower(extension_of(path)));
  return found == index.end() ? nullptr : found->second;
}

}  // namespace

const FileKind* find_known_kind(std::string_view path, std::string_view head) {
  const FileKind* named = kind_by_extension(path);
  if (named != nullptr && !head.empty() && is_document(head)) named = nullptr;
  const auto found = std::ranges::find_if(kinds(), [&](const FileKind& kind) {
    return &kind == named || (kind.matches != nullptr && kind.matches(path, head));
  });
  return found == kinds().end() ? nullptr : &*found;
}

bool starts_container(std::string_view head) {
  return has_at(head, 0, {kNpyMagic, "\x89HDF\r\n", "GGUF"}) || is_pickle("", head) ||
         has_at(head, 4, {"\0\0\0\0{\""sv}) ||
         (looks_like_zip(head) && (contains(head, ".npy") || contains(head, "data.pkl")));
}

bool names_unread_kind(std::string_view path) {
  const FileKind* kind = kind_by_extension(path);
  return kind != nullptr && kind->holds == Holds::tensors;
}

}  // namespace numcheck
