#pragma once

// What passes between numcheck and the helper processes in which libhdf5 runs. Requests and
// replies go over a socket, and values through shared memory.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/store/strided.hpp"
#include "numcheck/shape.hpp"
#include "src/base/descriptor.hpp"

namespace numcheck::hdf5 {

inline constexpr std::string_view kHelperArgument = "--hdf5-helper";
inline constexpr int kSocketFd = 3;
inline constexpr int kMemoryFd = 4;

enum class Kind : std::uint8_t {
  list,     ///< Request: a file. Answered by any number of the next four, then `done` or `failed`.
  dataset,  ///< A Dataset.
  skipped,  ///< A key and a reason.
  error,    ///< A key and a message.
  note,     ///< A message.
  read,     ///< Request: a file, a dataset's path, its field and a box. Answered by the next two.
  done,
  failed,  ///< A message.
};

class Message {
 public:
  explicit Message(Kind kind) : bytes_(1, static_cast<char>(kind)) {}

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(bytes_[0]); }
  Message& put(std::uint64_t number);
  Message& put(std::string_view text);
  Message& put(const Shape& shape);
  std::uint64_t number();
  std::string text();
  Shape shape();

  /// False if the other side has gone.
  [[nodiscard]] bool send(int socket) const;
  static std::optional<Message> receive(int socket);

 private:
  std::string_view take(std::size_t size);

  std::string bytes_;
  std::size_t taken_ = 1;
};

/// One numeric field of a dataset; all of it, if its type is not a compound.
struct Dataset {
  std::string path;
  std::string field_name;  ///< Empty, or such as ".position.x".
  std::uint64_t field = 0;
  std::optional<DType> dtype;  ///< Absent if opaque.
  Element element;
  Shape shape;
  Shape inner_shape;  ///< The axes of array types, which follow the dataset's own.
  Shape chunk;
  /// Where its values lie in the file, if they can be read from there as they are.
  std::optional<std::uint64_t> offset;
  std::string linked_file;  ///< The file that holds it, if an external link led there.
  std::uint64_t address = 0;
  std::uint64_t group = 0;
  bool in_written_order = false;

  [[nodiscard]] Message encode() const;
  static Dataset decode(Message& message);
};

/// Memory that two processes map. Either may grow it, while the other waits for a message.
class SharedMemory {
 public:
  explicit SharedMemory(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  [[nodiscard]] int fd() const { return descriptor_.get(); }
  std::byte* reserve(std::size_t size);

 private:
  Descriptor descriptor_;
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace numcheck::hdf5
