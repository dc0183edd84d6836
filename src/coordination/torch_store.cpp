#include "safelaunch/coordination/torch_store.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "safelaunch/util/text.hpp"

namespace safelaunch::coordination {

enum class Verb : uint8_t {
  validate,
  set,
  compare_set,
  get,
  add,
  check,
  wait,
  count_keys,
  delete_key,
  append,
  multi_get,
  multi_set,
  cancel_wait,
  ping,
  queue_push,
  queue_pop,
  queue_length,
  list_keys,
  barrier,
};

namespace {

constexpr uint32_t validation_number = 0x3C85F7CE;

// Each verb's arguments: s is a string behind its 8-byte length, 4 and 8 are integers of that many bytes, and
// a leading * repeats the rest as often as an 8-byte count says. Integers are in the host's byte order.
constexpr auto verb_arguments = std::to_array<std::string_view>(
    {"4", "ss", "sss", "s", "s8", "*s", "*s", "", "s", "ss", "*s", "*ss", "", "4", "ss", "s", "s", "", "s8"});
static_assert(verb_arguments.size() == static_cast<size_t>(Verb::barrier) + 1);

constexpr char reply_ready = 0;
constexpr char reply_not_ready = 1;
constexpr char reply_cancelled = 1;

template <typename Integer>
bool take_integer(std::string_view& input, Integer& value) {
  if (input.size() < sizeof value) return false;
  input.copy(reinterpret_cast<char*>(&value), sizeof value);
  input.remove_prefix(sizeof value);
  return true;
}

template <typename Integer>
void put_integer(std::string& out, Integer value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_string(std::string& out, std::string_view text) {
  put_integer<uint64_t>(out, text.size());
  out += text;
}

/// False where the input ends before the arguments do.
bool take_arguments(std::string_view& input, std::string_view shape, std::vector<std::string_view>& strings,
                    int64_t& number) {
  uint64_t repeats = 1;
  if (shape.starts_with('*')) {
    if (!take_integer(input, repeats)) return false;
    if (repeats > TorchStore::most_keys_in_a_query) throw ProtocolError("too many keys");
    shape.remove_prefix(1);
  }
  for (; repeats > 0; --repeats) {
    for (const char kind : shape) {
      if (kind == '4') {
        uint32_t narrow = 0;
        if (!take_integer(input, narrow)) return false;
        number = narrow;
      } else if (kind == '8') {
        if (!take_integer(input, number)) return false;
      } else {
        uint64_t length = 0;
        if (!take_integer(input, length)) return false;
        if (length > TorchStore::largest_value) throw ProtocolError("value too large");
        if (input.size() < length) return false;
        strings.push_back(input.substr(0, length));
        input.remove_prefix(length);
      }
    }
  }
  return true;
}

}  // namespace

struct TorchStore::Query {
  Verb verb = Verb::validate;
  std::vector<std::string> strings;
  int64_t number = 0;
};

void TorchStore::receive(Client client, std::string_view bytes, Replies& replies) {
  auto& peer = peers_[client];
  peer.input += bytes;
  if (peer.input.size() > largest_query) throw ProtocolError("query too large");
  if (peer.dialect == Peer::Dialect::unknown) {
    // Since 2.2 a client opens with `validate`. Before, that verb did not exist, so the others were one
    // lower.
    std::string greeting(1, static_cast<char>(Verb::validate));
    put_integer(greeting, validation_number);
    if (peer.input.size() < greeting.size() && greeting.starts_with(peer.input)) return;
    peer.dialect = peer.input.starts_with(greeting) ? Peer::Dialect::validated : Peer::Dialect::unvalidated;
  }

  const bool validated = peer.dialect == Peer::Dialect::validated;
  std::string_view unread = peer.input;
  while (!unread.empty()) {
    const size_t verb = static_cast<uint8_t>(unread.front()) + (validated ? 0U : 1U);
    if (!validated && verb > static_cast<size_t>(Verb::cancel_wait))
      throw ProtocolError("not a torch client");
    if (verb >= verb_arguments.size()) throw UnknownQuery("query type " + std::to_string(verb));
    auto rest = unread.substr(1);
    Query query{.verb = static_cast<Verb>(verb)};
    std::vector<std::string_view> strings;
    if (!take_arguments(rest, verb_arguments.at(verb), strings, query.number)) break;
    query.strings.assign(strings.begin(), strings.end());
    answer(client, query, replies);
    unread = rest;
  }
  peer.input.erase(0, peer.input.size() - unread.size());
}

void TorchStore::disconnect(Client client) {
  stop_waiting(client);
  peers_.erase(client);
}

void TorchStore::answer(Client client, Query& query, Replies& replies) {
  auto& reply = replies[client];
  auto& strings = query.strings;
  const std::string key = strings.empty() ? "" : strings.front();
  switch (query.verb) {
    case Verb::validate:
      break;
    case Verb::ping:
      put_integer(reply, static_cast<uint32_t>(query.number));
      break;
    case Verb::set:
    case Verb::multi_set:
      for (size_t i = 0; i < strings.size(); i += 2) {
        values_[strings[i]] = std::move(strings[i + 1]);
        wake(strings[i], replies);
      }
      break;
    case Verb::append:
      values_[key] += strings[1];
      wake(key, replies);
      break;
    case Verb::compare_set: {
      // A missing key that was expected to hold something answers with that expectation, as torch's does.
      if (!values_.contains(key) && !strings[1].empty()) return put_string(reply, strings[1]);
      auto& value = values_[key];
      if (value == strings[1]) value = strings[2];
      put_string(reply, value);
      wake(key, replies);
      break;
    }
    case Verb::get:
    case Verb::multi_get:
      for (const auto& name : strings) {
        const auto found = values_.find(name);
        put_string(reply, found == values_.end() ? std::string_view() : found->second);
      }
      break;
    case Verb::add:
      put_integer(reply, add(key, query.number));
      wake(key, replies);
      break;
    case Verb::barrier:
      if (add(key, 1) >= query.number) {
        wake(key, replies);
        reply += reply_ready;
      } else if (peers_[client].awaited.insert(key).second) {
        waiters_[key].push_back(client);
      }
      break;
    case Verb::check:
      reply += std::all_of(strings.begin(), strings.end(), [&](const auto& name) { return has(name); })
                   ? reply_ready
                   : reply_not_ready;
      break;
    case Verb::wait:
      await(client, strings, replies);
      break;
    case Verb::cancel_wait:
      stop_waiting(client);
      reply += reply_cancelled;
      break;
    case Verb::count_keys:
      put_integer<uint64_t>(reply, values_.size());
      break;
    case Verb::list_keys:
      put_integer<uint64_t>(reply, values_.size());
      for (const auto& entry : values_) put_string(reply, entry.first);
      break;
    case Verb::delete_key:
      put_integer<uint64_t>(reply, values_.erase(key));
      break;
    case Verb::queue_push:
      queues_[key].push_back(std::move(strings[1]));
      wake(key, replies, 1);
      break;
    case Verb::queue_length:
    case Verb::queue_pop: {
      auto& queue = queues_[key];
      put_integer<uint64_t>(reply, queue.size());
      if (query.verb == Verb::queue_pop && !queue.empty()) {
        put_string(reply, queue.front());
        queue.pop_front();
      }
      if (queue.empty()) queues_.erase(key);
      break;
    }
  }
}

void TorchStore::await(Client client, const std::vector<std::string>& keys, Replies& replies) {
  auto& awaited = peers_[client].awaited;
  for (const auto& key : keys) {
    if (!has(key) && awaited.insert(key).second) waiters_[key].push_back(client);
  }
  if (awaited.empty()) replies[client] += reply_ready;
}

void TorchStore::wake(const std::string& key, Replies& replies, size_t most) {
  const auto found = waiters_.find(key);
  if (found == waiters_.end()) return;
  for (auto& clients = found->second; most > 0 && !clients.empty(); --most, clients.pop_front()) {
    auto& awaited = peers_[clients.front()].awaited;
    awaited.erase(key);
    if (awaited.empty()) replies[clients.front()] += reply_ready;
  }
  if (found->second.empty()) waiters_.erase(found);
}

void TorchStore::stop_waiting(Client client) {
  auto& awaited = peers_[client].awaited;
  for (const auto& key : awaited) {
    std::erase(waiters_[key], client);
    if (waiters_[key].empty()) waiters_.erase(key);
  }
  awaited.clear();
}

int64_t TorchStore::add(const std::string& key, int64_t amount) {
  const auto found = values_.find(key);
  const auto before = found == values_.end() ? 0 : util::parse_number<int64_t>(util::trim(found->second));
  if (!before) throw ProtocolError("added to a value that is not a number");
  const auto sum = static_cast<int64_t>(static_cast<uint64_t>(*before) + static_cast<uint64_t>(amount));
  values_[key] = std::to_string(sum);
  return sum;
}

bool TorchStore::has(const std::string& key) const { return values_.contains(key) || queues_.contains(key); }

}  // namespace safelaunch::coordination
