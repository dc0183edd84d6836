#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "safelaunch/bundle/evidence_fields.hpp"
#include "safelaunch/model/report.hpp"

// Values to JSON and back. A struct takes part through an each_field(), and an enumeration through a
// names_like(), here or in its own namespace. Reading ignores unknown fields, takes null for absent, and
// throws Json::exception or std::runtime_error.
namespace safelaunch::bundle {

using Json = nlohmann::json;
using Names = std::vector<std::string_view>;

template <typename Enum>
Names names_up_to(Enum last) {
  Names names;
  for (int index = 0; index <= static_cast<int>(last); ++index)
    names.push_back(name_of(static_cast<Enum>(index)));
  return names;
}

inline Names listed(std::span<const std::string_view> names) { return {names.begin(), names.end()}; }
inline Names names_like(model::Cause /*unused*/) { return listed(model::cause_names()); }
inline Names names_like(model::Role /*unused*/) { return listed(model::role_names()); }
inline Names names_like(model::Severity /*unused*/) { return listed(model::severity_names()); }
inline Names names_like(model::Hint /*unused*/) { return listed(model::hint_names()); }
inline Names names_like(model::Phase /*unused*/) { return names_up_to(model::Phase::shutdown); }
inline Names names_like(model::Confidence /*unused*/) { return names_up_to(model::Confidence::high); }
inline Names names_like(model::Outcome /*unused*/) { return names_up_to(model::Outcome::interrupted); }
inline Names names_like(model::RaisedException::Seen /*unused*/) {
  return {"uncaught", "thread", "teardown", "exit"};
}

inline Names names_like(model::SavedFile::Content /*unused*/) {
  return {"unknown", "text", "archive", "folder"};
}
inline Names names_like(model::DriverState /*unused*/) {
  return {"absent", "mismatched", "denied", "unresponsive", "failed", "ready"};
}
inline Names names_like(model::GpuState /*unused*/) {
  return {"ok", "lost", "needs-reset", "inaccessible", "unresponsive", "unread"};
}
inline Names names_like(model::GpuProcess::Owner /*unused*/) { return {"unknown", "job", "other"}; }
inline Names names_like(model::NodeEvidence::Fate /*unused*/) {
  return {"reported", "disconnected", "silent", "stopped"};
}
inline Names names_like(model::Check::Status /*unused*/) { return names_up_to(model::Check::Status::fail); }

template <typename Value>
concept Optional = requires(Value value) { value.has_value(); };
template <typename Value>
concept Plain = std::is_arithmetic_v<Value> || std::same_as<Value, std::string>;
template <typename Value>
concept Table =
    std::same_as<typename Value::key_type, std::string> && requires { typename Value::mapped_type; };

template <typename Value>
Json write_value(Value value) {  // NOLINT(performance-unnecessary-value-param): members are moved out of it
  if constexpr (Plain<Value>) {
    return value;
  } else if constexpr (std::same_as<Value, util::Seconds>) {
    return value.count();
  } else if constexpr (std::is_enum_v<Value>) {
    return names_like(value).at(static_cast<size_t>(value));
  } else if constexpr (Optional<Value>) {
    return value ? write_value(std::move(*value)) : Json();
  } else if constexpr (Table<Value>) {
    Json table = Json::object();
    for (auto& [name, item] : value) table[name] = write_value(std::move(item));
    return table;
  } else if constexpr (std::ranges::range<Value>) {
    Json list = Json::array();
    for (auto& item : value) list.push_back(write_value(std::move(item)));
    return list;
  } else {
    Json object = Json::object();
    each_field(value, [&](const char* name, auto& member) {
      if (Json json = write_value(std::move(member)); !json.empty()) object[name] = std::move(json);
    });
    return object;
  }
}

template <typename Value>
Value read_value(const Json& json) {
  Value value{};
  if constexpr (std::is_integral_v<Value> && !std::same_as<Value, bool>) {
    if (!json.is_number_integer()) throw std::runtime_error("it is damaged (a whole number is none)");
    json.get_to(value);
  } else if constexpr (Plain<Value>) {
    json.get_to(value);
  } else if constexpr (std::same_as<Value, util::Seconds>) {
    constexpr double century = 3.2e9;
    value = util::Seconds(std::clamp(json.get<double>(), -century, century));
  } else if constexpr (std::is_enum_v<Value>) {
    const Names names = names_like(value);
    const auto found = std::ranges::find(names, json.get<std::string>());
    // Later versions may add to these two.
    if constexpr (std::same_as<Value, model::Cause> || std::same_as<Value, model::Phase>) {
      if (found == names.end()) return Value::unknown;
    }
    if (found == names.end()) throw std::runtime_error("this version does not know " + json.dump());
    value = static_cast<Value>(found - names.begin());
  } else if constexpr (Optional<Value>) {
    if (!json.is_null()) value = read_value<typename Value::value_type>(json);
  } else if constexpr (std::same_as<Value, std::set<model::Hint>>) {
    const Names names = names_like(model::Hint{});
    for (const auto& item : json) {
      if (std::ranges::count(names, item.get<std::string>()) > 0) value.insert(read_value<model::Hint>(item));
    }
  } else if constexpr (Table<Value>) {
    for (const auto& item : json.items())
      value[item.key()] = read_value<typename Value::mapped_type>(item.value());
  } else if constexpr (std::ranges::range<Value>) {
    for (const auto& item : json) value.insert(value.end(), read_value<typename Value::value_type>(item));
  } else {
    if (!json.is_object()) throw std::runtime_error("it is damaged (an object is none)");
    each_field(value, [&]<typename Member>(const char* name, Member& member) {
      const auto found = json.find(name);
      if (found != json.end() && !found->is_null()) member = read_value<Member>(*found);
    });
  }
  return value;
}

inline void require_format(const Json& file, int known) {
  const auto format = read_value<int64_t>(file.at("format"));
  if (format == known) return;
  throw std::runtime_error("it has format " + std::to_string(format) + ", and this version reads " +
                           std::to_string(known) +
                           (format > known ? "; a newer safelaunch can read it" : ""));
}

}  // namespace safelaunch::bundle
