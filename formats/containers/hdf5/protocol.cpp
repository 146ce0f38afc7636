#include "formats/containers/hdf5/protocol.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <new>

#include "numcheck/error.hpp"

namespace numcheck::hdf5 {
namespace {

bool receive_exactly(int socket, char* into, std::size_t size) {
  while (size > 0) {
    const ssize_t got = recv(socket, into, size, 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    into += got;
    size -= static_cast<std::size_t>(got);
  }
  return true;
}

}  // namespace

Message& Message::put(std::uint64_t number) {
  bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  return *this;
}

Message& Message::put(std::string_view text) {
  put(text.size()).bytes_.append(text);
  return *this;
}

Message& Message::put(const Shape& shape) {
  put(shape.size());
  for (const std::uint64_t extent : shape) put(extent);
  return *this;
}

std::string_view Message::take(std::size_t size) {
  if (size > bytes_.size() - taken_) {
    throw Error("libhdf5 went astray while reading it; the file is probably corrupt");
  }
  taken_ += size;
  return std::string_view(bytes_).substr(taken_ - size, size);
}

std::uint64_t Message::number() { return load_little<std::uint64_t>(take(8), 0); }

std::string Message::text() { return std::string(take(number())); }

Shape Message::shape() {
  Shape shape;
  for (std::uint64_t left = number(); left > 0; --left) shape.push_back(number());
  return shape;
}

bool Message::send(int socket) const {
  const auto size = static_cast<std::uint32_t>(bytes_.size());
  const std::string framed =
      std::string(reinterpret_cast<const char*>(&size), sizeof size) + bytes_;
  for (std::string_view rest = framed; !rest.empty();) {
    const ssize_t sent = ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return false;
    rest.remove_prefix(static_cast<std::size_t>(sent));
  }
  return true;
}

std::optional<Message> Message::receive(int socket) {
  constexpr std::uint32_t kLargest = 64 << 20;
  std::uint32_t size = 0;
  if (!receive_exactly(socket, reinterpret_cast<char*>(&size), sizeof size) || size == 0 ||
      size > kLargest) {
    return std::nullopt;
  }
  Message message(Kind::done);
  message.bytes_.resize(size);
  if (!receive_exactly(socket, message.bytes_.data(), size)) return std::nullopt;
  return message;
}

Message Dataset::encode() const {
  Message message(Kind::dataset);
  message.put(path).put(field_name).put(field).put(dtype ? name_of(*dtype) : "");
  message.put(element.size).put(element.swap).put(shape).put(inner_shape).put(chunk);
  message.put(offset.value_or(kNowhere)).put(linked_file).put(address).put(group);
  message.put(in_written_order ? 1 : 0);
  return message;
}

Dataset Dataset::decode(Message& message) {
  Dataset dataset;
  dataset.path = message.text();
  dataset.field_name = message.text();
  dataset.field = message.number();
  dataset.dtype = parse_dtype(message.text());
  dataset.element.size = static_cast<std::uint8_t>(message.number());
  dataset.element.swap = static_cast<std::uint8_t>(message.number());
  dataset.shape = message.shape();
  dataset.inner_shape = message.shape();
  dataset.chunk = message.shape();
  if (const std::uint64_t offset = message.number(); offset != kNowhere) dataset.offset = offset;
  dataset.linked_file = message.text();
  dataset.address = message.number();
  dataset.group = message.number();
  dataset.in_written_order = message.number() != 0;
  return dataset;
}

SharedMemory::~SharedMemory() {
  if (start_ != nullptr) munmap(start_, size_);
}

std::byte* SharedMemory::reserve(std::size_t size) {
  if (size > size_) {
    if (start_ != nullptr) munmap(start_, size_);
    start_ = nullptr;
    size_ = 0;
    struct stat status = {};
    const auto length = static_cast<off_t>(size);
    if (fstat(fd(), &status) != 0 || (status.st_size < length && ftruncate(fd(), length) != 0)) {
      throw std::bad_alloc();
    }
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd(), 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    start_ = start;
    size_ = size;
  }
  return static_cast<std::byte*>(start_);
}

}  // namespace numcheck::hdf5
