#include "safelaunch/policy/recipes.hpp"

#include <algorithm>
#include <array>

#include "safelaunch/policy/script.hpp"
#include "toml_table.hpp"

namespace safelaunch::policy {
namespace {

Framework read_framework(const toml::node& node) {
  const Table table(node, "framework",
                    {"name", "when", "command", "batch", "accumulation", "default_accumulation",
                     "global_batch", "accumulation_spans_ranks", "if_trainer_agrees", "batch_mirrors",
                     "accumulation_mirrors", "workers", "example"});
  Framework framework{.name = text_of(table.require("name"), "name")};
  table.read("when", framework.when);
  table.read_pattern("command", framework.command);
  table.read("batch", framework.batch);
  table.read("accumulation", framework.accumulation);
  if (const auto* value = table.get("default_accumulation")) {
    if (framework.accumulation.empty())
      reject(value->source(), "default_accumulation needs \"accumulation\"");
    framework.default_accumulation = integer_of(*value, "default_accumulation", 1, 1'000'000);
  }
  table.read("global_batch", framework.global_batch);
  table.read("accumulation_spans_ranks", framework.accumulation_spans_ranks);
  table.read("if_trainer_agrees", framework.if_trainer_agrees);
  table.read("batch_mirrors", framework.batch_mirrors);
  table.read("accumulation_mirrors", framework.accumulation_mirrors);
  table.read("workers", framework.workers);
  table.read("example", framework.example);
  return framework;
}

CheckpointFormat read_checkpoint_format(const toml::node& node) {
  const Table table(node, "checkpoint",
                    {"name", "when", "directory", "patterns", "holds", "marker", "per_rank", "option",
                     "value", "automatic", "restores_batch"});
  CheckpointFormat format{.name = text_of(table.require("name"), "name")};
  table.read("holds", format.holds);
  if (format.holds.empty()) table.require("patterns");
  table.read("when", format.when);
  table.read("directory", format.directory);
  table.read("patterns", format.patterns);
  table.read("marker", format.marker);
  table.read("per_rank", format.per_rank);
  table.read("option", format.option);
  table.read("value", format.value);
  table.read("automatic", format.automatic);
  table.read("restores_batch", format.restores_batch);
  return format;
}

Veto read_veto(const toml::node& node) {
  constexpr auto actions =
      std::to_array<std::string_view>({"smaller-batch", "fewer-workers", "no-workers", "gloo", "resume"});
  constexpr auto phases = std::to_array<std::string_view>(
      {"startup", "rendezvous", "loading", "training", "checkpoint", "shutdown"});
  constexpr auto features =
      std::to_array<std::string_view>({"batch-norm", "dtensor-on-cuda", "split-iterable", "unequal-batches"});
  const Table table(node, "veto",
                    {"name", "action", "option", "value", "command", "failure", "phase", "uses",
                     "if_global_batch_changes", "unless_it_divides_batch", "reason"});
  Veto veto{.name = text_of(table.require("name"), "name"),
            .action = std::string(actions.at(choice_of(table.require("action"), "action", actions))),
            .reason = text_of(table.require("reason"), "reason")};
  table.read("option", veto.option);
  table.read_pattern("value", veto.value);
  table.read_pattern("command", veto.command);
  table.read_pattern("failure", veto.failure);
  if (const auto* phase = table.get("phase")) veto.phase = phases.at(choice_of(*phase, "phase", phases));
  if (const auto* uses = table.get("uses")) veto.uses = features.at(choice_of(*uses, "feature", features));
  table.read("if_global_batch_changes", veto.if_global_batch_changes);
  table.read("unless_it_divides_batch", veto.unless_it_divides_batch);
  if (veto.option.empty() && (!veto.value.empty() || veto.unless_it_divides_batch)) table.require("option");
  return veto;
}

template <typename Entry>
void prepend(const Table& table, std::string_view key, Entry (*read)(const toml::node&),
             std::vector<Entry>& entries) {
  std::vector<Entry> own;
  for (const auto* node : table.items(key)) own.push_back(read(*node));
  entries.insert(entries.begin(), own.begin(), own.end());
}

Names all_names(const Recipes& recipes, Names Framework::* member) {
  Names names;
  for (const auto& framework : recipes.frameworks) {
    std::ranges::copy(framework.*member, std::back_inserter(names));
  }
  return names;
}

/// Without those, such as batch_size, that mean the batch of one device only in some framework.
Names batch_names_of_one_meaning(const Recipes& recipes) {
  auto names = all_names(recipes, &Framework::batch);
  std::erase_if(names, [](const std::string& name) {
    return normal_name(name) == "batch_size" || normal_name(name) == "train_batch_size";
  });
  return names;
}

}  // namespace

void read_recipes(const Table& table, Recipes& recipes) {
  prepend(table, "framework", read_framework, recipes.frameworks);
  prepend(table, "checkpoint", read_checkpoint_format, recipes.checkpoints);
  prepend(table, "veto", read_veto, recipes.vetoes);
}

const Recipes& builtin_recipes() {
  static const Recipes recipes = [] {
    Recipes all;
    for (const auto& file : recipe_files()) {
      const auto root = parse_toml(file.text, std::string(file.name));
      read_recipes(Table(root, "recipe", {"framework", "checkpoint", "veto"}), all);
    }
    return all;
  }();
  return recipes;
}

void use_own_names(Recipes& recipes, const std::string& batch, const std::string& accumulation) {
  if (batch.empty() && accumulation.empty()) return;
  Framework own{.name = "the script",
                .batch = batch.empty() ? batch_names_of_one_meaning(recipes) : Names{batch},
                .accumulation =
                    accumulation.empty() ? all_names(recipes, &Framework::accumulation) : Names{accumulation},
                .global_batch = {"global_batch_size"},
                .batch_mirrors = {"train_micro_batch_size_per_gpu"},
                .accumulation_mirrors = all_names(recipes, &Framework::accumulation_mirrors),
                .workers = all_names(recipes, &Framework::workers)};
  if (!accumulation.empty()) own.default_accumulation = 1;
  recipes.frameworks = {own};
}

}  // namespace safelaunch::policy
