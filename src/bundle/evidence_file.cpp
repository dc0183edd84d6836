#include "safelaunch/bundle/evidence_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "evidence_fields.hpp"
#include "safelaunch/util/file.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::bundle {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string_view>;

constexpr int evidence_format = 1;
constexpr size_t largest_file = size_t{64} << 20;

template <typename Enum>
Names names_up_to(Enum last) {
  Names names;
  for (int index = 0; index <= static_cast<int>(last); ++index)
    names.push_back(name_of(static_cast<Enum>(index)));
  return names;
}

Names listed(std::span<const std::string_view> names) { return {names.begin(), names.end()}; }
Names names_like(model::Cause /*unused*/) { return listed(model::cause_names()); }
Names names_like(model::Role /*unused*/) { return listed(model::role_names()); }
Names names_like(model::Severity /*unused*/) { return listed(model::severity_names()); }
Names names_like(model::Hint /*unused*/) { return listed(model::hint_names()); }
Names names_like(model::Phase /*unused*/) { return names_up_to(model::Phase::shutdown); }
Names names_like(model::Confidence /*unused*/) { return names_up_to(model::Confidence::high); }
Names names_like(model::RaisedException::Seen /*unused*/) {
  return {"uncaught", "thread", "teardown", "exit"};
}

Names names_like(model::DriverState /*unused*/) {
  return {"absent", "mismatched", "denied", "unresponsive", "failed", "ready"};
}
Names names_like(model::GpuState /*unused*/) {
  return {"ok", "lost", "needs-reset", "inaccessible", "unresponsive", "unread"};
}
Names names_like(model::GpuProcess::Owner /*unused*/) { return {"unknown", "job", "other"}; }
Names names_like(model::Check::Status /*unused*/) { return names_up_to(model::Check::Status::fail); }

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
  if constexpr (Plain<Value>) {
    json.get_to(value);
  } else if constexpr (std::same_as<Value, util::Seconds>) {
    constexpr double century = 3.2e9;
    value = util::Seconds(std::clamp(json.get<double>(), -century, century));
  } else if constexpr (std::is_enum_v<Value>) {
    const Names names = names_like(value);
    const auto found = std::ranges::find(names, json.get<std::string>());
    if (found == names.end()) throw std::runtime_error("this version does not know " + json.dump());
    value = static_cast<Value>(found - names.begin());
  } else if constexpr (Optional<Value>) {
    if (!json.is_null()) value = read_value<typename Value::value_type>(json);
  } else if constexpr (Table<Value>) {
    for (const auto& item : json.items())
      value[item.key()] = read_value<typename Value::mapped_type>(item.value());
  } else if constexpr (std::ranges::range<Value>) {
    for (const auto& item : json) value.insert(value.end(), read_value<typename Value::value_type>(item));
  } else {
    each_field(value, [&]<typename Member>(const char* name, Member& member) {
      if (const auto found = json.find(name); found != json.end()) member = read_value<Member>(*found);
    });
  }
  return value;
}

void drop_secrets(model::Environment& environment) {
  std::erase_if(environment, [](const auto& variable) {
    const std::string& name = variable.first;
    return !name.starts_with("CUDA_") && !name.starts_with("NCCL_") && !name.starts_with("PYTORCH_") &&
           !name.starts_with("TORCH_");
  });
}

std::optional<std::string> read_bounded(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
  if (std::filesystem::file_size(path, ignored) > largest_file) {
    throw std::runtime_error(
        fmt::format("{} is larger than {}", path.string(), util::format_bytes(largest_file)));
  }
  return util::read_file(path, largest_file);
}

}  // namespace

std::string evidence_file_name(int attempt) { return fmt::format("attempt_{}/evidence.json", attempt); }

std::string evidence_json(const model::Evidence& evidence) {
  model::Evidence kept = evidence;
  drop_secrets(kept.environment);
  drop_secrets(kept.workload.environment);
  const Json file = {{"format", evidence_format}, {"evidence", write_value(std::move(kept))}};
  return file.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

model::Evidence parse_evidence(std::string_view json) {
  try {
    const Json file = Json::parse(json);
    if (const int format = file.at("format").get<int>(); format != evidence_format) {
      throw std::runtime_error(
          fmt::format("it has format {}, and this version reads {}", format, evidence_format));
    }
    return read_value<model::Evidence>(file.at("evidence"));
  } catch (const Json::exception& error) {
    throw std::runtime_error(fmt::format("it is damaged ({})", error.what()));
  }
}

std::optional<SavedRun> read_run_directory(const std::filesystem::path& folder) {
  const Json report = Json::parse(read_bounded(folder / "report.json").value_or(""), nullptr, false);
  if (!report.contains("attempts") || !report.contains("outcome") || !report.at("outcome").is_string())
    return std::nullopt;
  SavedRun run{.outcome = report.at("outcome")};
  for (int attempt = static_cast<int>(report.at("attempts").size()); attempt-- > 0 && !run.evidence;) {
    const auto path = folder / evidence_file_name(attempt);
    const auto text = read_bounded(path);
    try {
      if (text) run.evidence = parse_evidence(*text);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("cannot read {}: {}", path.string(), error.what()));
    }
  }
  return run;
}

}  // namespace safelaunch::bundle
