#include "reader_protocol.hpp"

#include <boost/pfr/core.hpp>
#include <nlohmann/json.hpp>

// Both ends are the same program, so a struct travels as the array of its members.
namespace safelaunch::gpu {
namespace {

using Json = nlohmann::json;

template <typename T, template <typename...> typename Template>
constexpr bool is_a = false;
template <template <typename...> typename Template, typename... Arguments>
constexpr bool is_a<Template<Arguments...>, Template> = true;

template <typename T>
Json pack(const T& value) {
  if constexpr (is_a<T, std::optional>) {
    return value ? pack(*value) : Json();
  } else if constexpr (is_a<T, std::chrono::duration>) {
    return value.count();
  } else if constexpr (is_a<T, std::vector>) {
    Json array = Json::array();
    for (const auto& element : value) array.push_back(pack(element));
    return array;
  } else if constexpr (std::is_aggregate_v<T>) {
    Json array = Json::array();
    boost::pfr::for_each_field(value, [&](const auto& member) { array.push_back(pack(member)); });
    return array;
  } else {
    return value;
  }
}

template <typename T>
void unpack(const Json& json, T& value) {
  if constexpr (is_a<T, std::optional>) {
    if (!json.is_null()) unpack(json, value.emplace());
  } else if constexpr (is_a<T, std::chrono::duration>) {
    value = T(json.get<double>());
  } else if constexpr (is_a<T, std::vector>) {
    for (const Json& element : json) unpack(element, value.emplace_back());
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& member, size_t index) { unpack(json.at(index), member); });
  } else {
    json.get_to(value);
  }
}

template <size_t Kind = 0>
std::optional<ReaderMessage> unpack_kind(size_t kind, const Json& json) {
  if constexpr (Kind == std::variant_size_v<ReaderMessage>) {
    return std::nullopt;
  } else {
    if (kind != Kind) return unpack_kind<Kind + 1>(kind, json);
    std::variant_alternative_t<Kind, ReaderMessage> value;
    unpack(json, value);
    return value;
  }
}

}  // namespace

std::string encode_message(const ReaderMessage& message) {
  const Json json =
      Json::array({message.index(), std::visit([](const auto& value) { return pack(value); }, message)});
  return "\n" + json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::optional<ReaderMessage> decode_message(std::string_view line) {
  if (!line.starts_with('[')) return std::nullopt;
  try {
    const Json json = Json::parse(line);
    return unpack_kind(json.at(0).get<size_t>(), json.at(1));
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace safelaunch::gpu
