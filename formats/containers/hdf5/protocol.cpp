#include "formats/containers/hdf5/protocol.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <new>

#include "numcheck/error.hpp"
#include "src/base/serialize.hpp"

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

bool send_bytes(int socket, const std::string& bytes) {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  const std::string framed = std::string(reinterpret_cast<const char*>(&size), sizeof size) + bytes;
  for (std::string_view rest = framed; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return false;
    rest.remove_prefix(static_cast<std::size_t>(sent));
  }
  return true;
}

template <class Value>
std::optional<Value> receive(int socket) {
  constexpr std::uint32_t kLargest = 64 << 20;
  std::uint32_t size = 0;
  if (!receive_exactly(socket, reinterpret_cast<char*>(&size), sizeof size) || size > kLargest) {
    return std::nullopt;
  }
  std::string bytes(size, '\0');
  if (!receive_exactly(socket, bytes.data(), size)) return std::nullopt;
  return deserialized<Value>(std::move(bytes));
}

}  // namespace

bool send_query(int socket, const Query& query) { return send_bytes(socket, serialized(query)); }
bool send_reply(int socket, const Reply& reply) { return send_bytes(socket, serialized(reply)); }
std::optional<Query> receive_query(int socket) { return receive<Query>(socket); }
std::optional<Reply> receive_reply(int socket) { return receive<Reply>(socket); }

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
