// Runs a prompt through llama.cpp, and dumps the result of each node of its graph for numcheck.
//
//   c++ -std=c++17 dump_llama.cpp -o dump_llama $(pkg-config --cflags --libs llama)

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <ggml-backend.h>
#include <gguf.h>
#include <llama-cpp.h>
#include <numcheck/dump.h>

namespace {

constexpr const char* kUsage =
    "usage: dump_llama MODEL.gguf FOLDER (--tokens 1,2,3 | --prompt TEXT) [OPTIONS]\n"
    "  --steps N     decode the last N tokens one at a time, each as a batch of its own\n"
    "  --cache TYPE  the type of the KV cache: f16 (the default) or f32";

struct Options {
  std::string model, folder, prompt;
  std::vector<llama_token> tokens;
  int steps = 0;
  ggml_type cache = GGML_TYPE_F16;
};

int parse_count(const std::string& text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0' || count < 0)
    throw std::runtime_error("'" + text + "' is not a whole number");
  return count;
}

Options parse_options(const std::vector<std::string>& words) {
  if (words.size() < 4 || words.size() % 2 != 0) throw std::runtime_error(kUsage);
  Options options;
  options.model = words[0];
  options.folder = words[1];
  for (std::size_t i = 2; i < words.size(); i += 2) {
    const std::string& flag = words[i];
    const std::string& value = words[i + 1];
    if (flag == "--prompt") {
      options.prompt = value;
    } else if (flag == "--tokens") {
      std::istringstream list(value);
      for (std::string id; std::getline(list, id, ',');) options.tokens.push_back(parse_count(id));
    } else if (flag == "--steps") {
      options.steps = parse_count(value);
    } else if (flag == "--cache" && (value == "f16" || value == "f32")) {
      options.cache = value == "f16" ? GGML_TYPE_F16 : GGML_TYPE_F32;
    } else {
      throw std::runtime_error(kUsage);
    }
  }
  if (options.prompt.empty() == options.tokens.empty()) throw std::runtime_error(kUsage);
  return options;
}

std::vector<llama_token> tokenize(const llama_vocab* vocab, const std::string& text) {
  if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE)
    throw std::runtime_error("the model has no tokenizer; use --tokens");
  const auto size = static_cast<std::int32_t>(text.size());
  // Given no room, it returns the count, negated.
  std::vector<llama_token> tokens(
      -llama_tokenize(vocab, text.data(), size, nullptr, 0, true, true));
  llama_tokenize(vocab, text.data(), size, tokens.data(), tokens.size(), true, true);
  return tokens;
}

/// ggml's results are f32 whatever the model is. But a product rounds its input to the type of the
/// weight, and attention to that of the cache, so the coarsest of those sets the precision.
const char* precision_of(const Options& options) {
  constexpr std::array kFineToCoarse = {"f32", "f16", "bf16", "int8", "int4"};
  const auto coarseness = [](ggml_type type) {
    if (!ggml_is_quantized(type)) return type == GGML_TYPE_BF16 ? 2 : type == GGML_TYPE_F16 ? 1 : 0;
    const bool has_byte_per_value = ggml_type_size(type) >= std::size_t(ggml_blck_size(type));
    return has_byte_per_value ? 3 : 4;
  };
  const std::unique_ptr<gguf_context, decltype(&gguf_free)> file(
      gguf_init_from_file(options.model.c_str(), {/*no_alloc=*/true, /*ctx=*/nullptr}), gguf_free);
  if (!file) throw std::runtime_error("cannot read " + options.model);
  int coarsest = coarseness(options.cache);
  for (std::int64_t i = 0; i < gguf_get_n_tensors(file.get()); ++i)
    coarsest = std::max(coarsest, coarseness(gguf_get_tensor_type(file.get(), i)));
  return kFineToCoarse.at(coarsest);
}

std::optional<numcheck_dtype> dtype_of(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32: return NUMCHECK_F32;
    case GGML_TYPE_F16: return NUMCHECK_F16;
    case GGML_TYPE_BF16: return NUMCHECK_BF16;
    case GGML_TYPE_I32: return NUMCHECK_I32;
    case GGML_TYPE_I64: return NUMCHECK_I64;
    default: return std::nullopt;
  }
}

/// A view of what no node computed is a weight or the KV cache, most of which is not yet filled.
bool is_wanted(const ggml_tensor* node) {
  const bool views_storage = node->view_src != nullptr && node->view_src->op == GGML_OP_NONE;
  return dtype_of(node->type) && !views_storage && !ggml_is_empty(node);
}

/// llama.cpp's evaluation callback. It asks about each node, and calls again once that is computed.
bool dump_node(ggml_tensor* node, bool ask, void* dump) {
  if (ask) return is_wanted(node);
  std::vector<char> copy;
  if (!ggml_backend_buffer_is_host(node->buffer)) {
    copy.resize(ggml_nbytes(node));
    ggml_backend_tensor_get(node, copy.data(), 0, copy.size());
  }
  // ggml lists the innermost axis first. A single token keeps its axis.
  const int axes = std::max(ggml_n_dims(node), 2);
  std::array<std::int64_t, GGML_MAX_DIMS> shape{}, strides{};
  std::reverse_copy(node->ne, node->ne + axes, shape.begin());
  std::reverse_copy(node->nb, node->nb + axes, strides.begin());
  numcheck_tensor tensor{};
  tensor.name = node->name;
  tensor.dtype = *dtype_of(node->type);
  tensor.data = copy.empty() ? node->data : copy.data();
  tensor.axes = axes;
  tensor.shape = shape.data();
  tensor.strides = strides.data();
  tensor.role = "output";
  tensor.layer_class = ggml_op_desc(node);
  return numcheck_write_tensor(static_cast<numcheck_dump*>(dump), &tensor) == 0;
}

llama_context_ptr make_context(llama_model* model, const Options& options, numcheck_dump* dump) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_batch = params.n_ubatch = options.tokens.size();
  params.type_k = params.type_v = options.cache;
  // Flash attention would round the cache to f16.
  if (options.cache == GGML_TYPE_F32) params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.cb_eval = dump_node;
  params.cb_eval_user_data = dump;
  llama_context_ptr context(llama_init_from_model(model, params));
  if (!context) throw std::runtime_error("llama.cpp cannot run " + options.model);
  return context;
}

void run(Options options) {
  const llama_model_ptr model(
      llama_model_load_from_file(options.model.c_str(), llama_model_default_params()));
  if (!model) throw std::runtime_error("cannot load " + options.model);
  std::vector<llama_token>& tokens = options.tokens;
  if (tokens.empty()) tokens = tokenize(llama_model_get_vocab(model.get()), options.prompt);
  const int total = static_cast<int>(tokens.size());
  if (options.steps >= total) throw std::runtime_error("--steps must leave a token for the prompt");

  numcheck_dump dump;
  const llama_context_ptr context = make_context(model.get(), options, &dump);
  if (numcheck_open(&dump, options.folder.c_str(), precision_of(options)) != 0)
    throw std::runtime_error(dump.error);
  for (int done = 0, count = total - options.steps; done < total; done += count, count = 1) {
    if (llama_decode(context.get(), llama_batch_get_one(&tokens[done], count)) != 0)
      throw std::runtime_error("llama.cpp cannot decode these tokens");
    llama_synchronize(context.get());
    numcheck_step(&dump);
  }
  if (numcheck_close(&dump) != 0) throw std::runtime_error(dump.error);
}

void log_errors(ggml_log_level level, const char* text, void* /*user*/) {
  if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    llama_log_set(log_errors, nullptr);
    llama_backend_init();
    run(parse_options({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "dump_llama: %s\n", failure.what());
    return 2;
  }
}
