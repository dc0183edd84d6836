#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace safelaunch::coordination {

/// Holds the port at which an attempt's workers meet, and serves a fresh TorchStore there from a thread of
/// its own.
class StoreServer {
 public:
  struct Settings {
    /// 0 takes a free one.
    uint16_t port = 0;
    /// Turn away other machines.
    bool loopback_only = true;
    /// Otherwise the port is only kept from other jobs, for rank 0 to listen on.
    bool serve = true;
    /// Called on the server's thread.
    std::function<void(const std::string&)> on_unknown_query;
  };

  /// Throws std::system_error where the port cannot be had.
  explicit StoreServer(Settings settings);
  ~StoreServer();

  [[nodiscard]] uint16_t port() const;

  /// Stops listening so that rank 0 can, unless a client has connected already. Says whether the port is
  /// free.
  bool hand_over();

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace safelaunch::coordination
