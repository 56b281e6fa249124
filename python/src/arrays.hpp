// heddle's own tensors, and other libraries' arrays.
#pragma once

#include <nanobind/ndarray.h>

#include <atomic>
#include <mutex>

#include "heddle/graph/tensor.hpp"
#include "module.hpp"

namespace heddle::python {

/// Notes that another library's stream uses memory or kernels of heddle's, which must then wait for
/// that before they are changed or freed. Declare it after what it guards.
class Loan {
 public:
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  /// Only the first loan since a recall waits for the device's own stream.
  void lend(const Device& device);
  void recall();
  /// For memory that the other library can reach at any time, so that it is never recalled for
  /// good.
  void share(const Device& device);
  bool is_shared() const { return is_shared_; }
  bool was_lent() const { return device_ != nullptr; }

 private:
  std::mutex mutex_;
  std::atomic<const Device*> device_ = nullptr;
  std::atomic<bool> is_shared_ = false;
  bool is_out_ = false;
};

/// `heddle.Tensor`. On the host it never changes, so it keeps the copies that devices have needed.
class Array {
 public:
  explicit Array(HostTensor host) : host_(std::move(host)) {}
  Array(const Device& device, Tensor tensor)
      : device_(&device), copies_{{&device, std::move(tensor)}} {}

  const TensorType& type() const { return host_ ? host_->type() : type_; }
  /// Null on the host.
  const Device* device() const { return device_; }
  HostTensor to_host();
  /// As `element`, which is its own or one that it repacks to.
  Tensor on(const Device& device, const Element& element);
  Loan& loan() { return loan_; }

 private:
  std::optional<HostTensor> host_;
  const Device* device_ = nullptr;
  std::vector<std::pair<const Device*, Tensor>> copies_;
  TensorType type_ = device_ != nullptr ? copies_[0].second.type() : TensorType();
  std::mutex mutex_;
  Loan loan_;
};

/// The adapter in `heddle.arrays` for this array's library, or None.
nb::object library_of(nb::handle array);

/// Another library's array, for as long as this lives.
class Borrowed {
 public:
  /// An array that `is_updated` on a card cannot be copied to suit heddle.
  Borrowed(nb::handle library, nb::handle array, bool is_updated = false);
  /// Takes its bytes as a tensor of that type, with the planes laid out as `packed` has them.
  void unpack_as(const TensorType& type);

  const TensorType& type() const { return host_ ? host_->type() : placed_.value().type(); }
  const Device* device() const { return device_; }
  const HostTensor& host() const { return host_.value(); }
  const Tensor& placed() const { return placed_.value(); }
  std::span<std::byte> host_bytes() const;

 private:
  nb::ndarray<nb::ro> memory_;
  const Device* device_ = nullptr;
  std::optional<HostTensor> host_;
  std::optional<Tensor> placed_;
};

/// Its planes in one array of bytes.
HostTensor packed(const HostTensor& tensor);
uint64_t packed_bytes(const TensorType& type);
HostTensor unpack(const HostTensor& bytes, const TensorType& type);
/// A tensor as it is. Any other array on the host is copied, and one on a card is shared.
std::shared_ptr<Array> array_of(nb::handle source);

}  // namespace heddle::python
