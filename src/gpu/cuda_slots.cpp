#include "src/gpu/device_error.hpp"
#include "src/gpu/kernels.hpp"

namespace numcheck::gpu {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw DeviceError(
      status == cudaErrorMemoryAllocation ? Remedy::use_less_gpu_memory : Remedy::use_cpu,
      "CUDA failed: {}", cudaGetErrorString(status));
}

template <auto Release>
struct Releaser {
  template <class Handle>
  void operator()(Handle handle) const {
    Release(handle);
  }
};

template <class Handle, auto Release>
class Owned {
 public:
  /// `create` is a CUDA call that takes where to put the handle, and then `arguments`.
  template <class... Arguments>
  explicit Owned(cudaError_t (*create)(Handle*, Arguments...), Arguments... arguments) {
    Handle handle = nullptr;
    check(create(&handle, arguments...));
    handle_.reset(handle);
  }
  operator Handle() const { return handle_.get(); }

 private:
  std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>> handle_;
};

struct Event : Owned<cudaEvent_t, cudaEventDestroy> {
  Event() : Owned(cudaEventCreate) {}
};

double seconds_between(const Event& earlier, const Event& later) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, earlier, later));
  return milliseconds / 1e3;
}

std::byte* bytes_at(void* memory) { return static_cast<std::byte*>(memory); }

class CudaSlot final : public Slot {
 public:
  CudaSlot(int device, std::size_t bytes)
      : device_(device),
        pinned_(cudaMallocHost, bytes),
        on_device_(cudaMalloc, bytes),
        stream_(cudaStreamCreateWithFlags, unsigned{cudaStreamNonBlocking}) {}

  std::byte* host() override { return bytes_at(pinned_); }

  void start(const Launch& launch) override {
    std::byte* batch = bytes_at(on_device_);
    // The choice of device is each thread's own.
    check(cudaSetDevice(device_));
    check(cudaEventRecord(begun_, stream_));
    check(cudaMemcpyAsync(batch, host(), launch.sums_at, cudaMemcpyHostToDevice, stream_));
    check(cudaEventRecord(copied_, stream_));
    check(start_kernel(launch, batch, stream_));
    check(cudaEventRecord(summed_, stream_));
    check(cudaMemcpyAsync(host() + launch.sums_at, batch + launch.sums_at,
                          launch.end - launch.sums_at, cudaMemcpyDeviceToHost, stream_));
    ++work.launches;
    work.bytes += launch.tiles_at;
  }

  void wait() override {
    check(cudaStreamSynchronize(stream_));
    work.copy_seconds += seconds_between(begun_, copied_);
    work.kernel_seconds += seconds_between(copied_, summed_);
  }

 private:
  int device_;
  Owned<void*, cudaFreeHost> pinned_;
  Owned<void*, cudaFree> on_device_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event begun_, copied_, summed_;
};

void require_device(int device) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw Error(Remedy::use_cpu, "this machine has no NVIDIA driver");
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Error(Remedy::use_cpu,
                "the NVIDIA driver is too old for CUDA {}, which numcheck was built with, and "
                "needs an update",
                CUDART_VERSION / 1000);
  }
  if (status != cudaErrorNoDevice) check(status);
  if (device >= count) {
    throw Error("there is no GPU {}, since {} can be seen; check CUDA_VISIBLE_DEVICES", device,
                count);
  }
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  if (major < 8) throw Error(Remedy::use_cpu, "GPU {} is older than Ampere (sm_80)", device);
}

}  // namespace

const bool kHasCuda = true;

Slots make_cuda_slots(int device, std::size_t count, std::size_t bytes) {
  require_device(device);
  check(cudaSetDevice(device));
  Slots slots;
  while (slots.size() < count) slots.push_back(std::make_unique<CudaSlot>(device, bytes));
  return slots;
}

}  // namespace numcheck::gpu
