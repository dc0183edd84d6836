#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace safelaunch::coordination {

/// A client broke the protocol, and must be disconnected.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A true torch client asked for something that we do not know.
class UnknownQuery : public ProtocolError {
 public:
  using ProtocolError::ProtocolError;
};

/// The server side of PyTorch's TCPStore protocol, as torch 2.1 to 2.16 speak it, with no I/O.
class TorchStore {
 public:
  using Client = uint64_t;
  /// Bytes to send, by client.
  using Replies = std::map<Client, std::string>;

  /// torch's own server stops at 8 MiB.
  static constexpr uint64_t largest_value = uint64_t{64} << 20U;
  static constexpr uint64_t most_keys_in_a_query = uint64_t{1} << 20U;
  static constexpr uint64_t largest_query = uint64_t{1} << 30U;

  /// Takes the next bytes from a client, cut anywhere. Throws ProtocolError.
  void receive(Client client, std::string_view bytes, Replies& replies);
  void disconnect(Client client);

 private:
  struct Query;
  struct Peer {
    enum class Dialect { unknown, validated, unvalidated };
    Dialect dialect = Dialect::unknown;
    std::string input;
    std::set<std::string> awaited;
  };

  void answer(Client client, Query& query, Replies& replies);
  void await(Client client, const std::vector<std::string>& keys, Replies& replies);
  void wake(const std::string& key, Replies& replies, size_t most = SIZE_MAX);
  void stop_waiting(Client client);
  int64_t add(const std::string& key, int64_t amount);
  [[nodiscard]] bool has(const std::string& key) const;

  std::map<Client, Peer> peers_;
  std::map<std::string, std::string> values_;
  std::map<std::string, std::deque<std::string>> queues_;
  std::map<std::string, std::deque<Client>> waiters_;
};

}  // namespace safelaunch::coordination
