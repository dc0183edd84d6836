#include "safelaunch/facts/gatherer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <ranges>

#include "safelaunch/facts/checkpoints.hpp"
#include "safelaunch/facts/files.hpp"

namespace safelaunch::facts {
namespace {

/// The clock that the kernel stamps files with, which lags the exact one.
double file_clock_now() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

/// How much a command looks like the training script's own.
int likeness_to_training(const policy::Script& script, const policy::Recipes& recipes) {
  const auto has_batch = [&](const policy::Framework& framework) {
    return script.find(framework.batch) != nullptr;
  };
  const auto has_workers = [&](const policy::Framework& framework) {
    return script.find(framework.workers) != nullptr;
  };
  const auto has_folder = [&](const policy::CheckpointFormat& format) {
    return script.find(format.directory) != nullptr;
  };
  if (std::ranges::any_of(recipes.frameworks, has_batch)) return 2;
  return std::ranges::any_of(recipes.frameworks, has_workers) ||
                 std::ranges::any_of(recipes.checkpoints, has_folder)
             ? 1
             : 0;
}

/// A launcher in between may put --local_rank in front of the script's arguments.
std::vector<std::string> without_local_rank(std::vector<std::string> argv) {
  std::erase_if(argv, [](const std::string& word) {
    return word.starts_with("--local_rank=") || word.starts_with("--local-rank=");
  });
  return argv;
}

bool gets_its_arguments_from(const std::vector<std::string>& argv, const std::vector<std::string>& command) {
  const auto own = argv | std::views::drop(1) | std::views::reverse;
  if (own.size() > command.size()) return false;
  if (own.empty())
    return command.empty() || argv.front() == "-m" ||
           argv.front().ends_with(std::filesystem::path(command.back()).filename().string());
  return std::ranges::equal(own, command | std::views::reverse | std::views::take(own.size()));
}

const model::ProbeRecord* culprit_record(const model::Evidence& evidence, const model::Diagnosis& diagnosis) {
  for (const auto& rank : evidence.ranks) {
    if (rank.probe && rank.rank == diagnosis.rank) return &*rank.probe;
  }
  return nullptr;
}

std::string failure_text(const model::Diagnosis& diagnosis, const model::ProbeRecord* record) {
  std::string text = diagnosis.summary + "\n";
  for (const auto& quote : diagnosis.evidence) text += quote.text + "\n";
  const auto add = [&](const model::Stack& stack) {
    for (const auto& frame : stack) text += fmt::format("{} in {}\n", frame.file, frame.function);
  };
  if (record != nullptr && !record->exceptions.empty()) add(record->exceptions.back().stack);
  if (record != nullptr && record->crash) add(record->crash->stack);
  return text;
}

bool crashed_in_torch_distributed(const model::ProbeRecord* record) {
  if (record == nullptr || !record->crash || record->crash->stack.empty()) return false;
  // Not the innermost frame alone, and not DDP's forward(), under which all of the model runs.
  return std::ranges::any_of(record->crash->stack, [](const model::Frame& frame) {
    return frame.file.ends_with("torch/distributed/distributed_c10d.py") ||
           (frame.file.ends_with("torch/nn/parallel/distributed.py") && frame.function == "__init__");
  });
}

}  // namespace

Gatherer::Gatherer(model::Workload workload, model::Environment environment, std::filesystem::path directory)
    : facts_{.workload = std::move(workload),
             .environment = std::move(environment),
             .run_started_at = file_clock_now()},
      launch_directory_(std::move(directory)) {}

void Gatherer::add_attempt(const policy::Recipes& recipes, const model::Evidence& evidence,
                           const model::Diagnosis& diagnosis, const policy::Adjustments& adjustments) {
  const auto notes = policy::read_probe_notes(evidence.relaunch_notes);
  script_is_final_ |= !adjustments.assignments.empty() || !adjustments.resume.assignments.empty();
  if (!script_is_final_) read_script(recipes, notes);
  facts_.probe_answers |= !notes.processes.empty();
  if (notes.world_size > 0 || evidence.world_size)
    facts_.world_size = std::max(notes.world_size, evidence.world_size.value_or(0));
  if (!facts_.trainer && !notes.trainers.empty()) {
    facts_.trainer =
        adjustments.batch ? policy::TrainerFacts{notes.trainers.front().output_dir} : notes.trainers.front();
  }
  facts_.several_trainers |= notes.trainers.size() > 1;
  note_checkpoints(recipes, notes);

  const auto* record = culprit_record(evidence, diagnosis);
  facts_.failure_text = failure_text(diagnosis, record);
  facts_.crashed_in_torch_distributed = crashed_in_torch_distributed(record);
  facts_.asked_for_nccl = notes.asked_for_nccl;
  facts_.uses_pipeline |= notes.uses_pipeline;
  facts_.arguments_were_rewritten = notes.arguments_were_rewritten;
  facts_.refusal = notes.refusal;
}

void Gatherer::read_script(const policy::Recipes& recipes, const policy::ProbeNotes& notes) {
  const auto& command = facts_.workload.command;
  facts_.script = policy::Script(command, read_configs(command, launch_directory_));
  facts_.arguments_are_indirect = false;
  script_directory_ = launch_directory_;
  // A launcher starts before the script that it launches, so of two alike the later one is the script.
  int best = 1;
  for (const auto& process : notes.processes) {
    auto parsed = process.parsed;
    std::ranges::copy(notes.trainer_options, std::back_inserter(parsed));
    const auto argv = without_local_rank(process.argv);
    const policy::Script own(argv, read_configs(argv, process.directory), parsed);
    const int likeness = likeness_to_training(own, recipes);
    if (likeness < best) continue;
    best = likeness;
    script_directory_ = process.directory;
    facts_.arguments_are_indirect = !gets_its_arguments_from(argv, command);
    facts_.script = facts_.arguments_are_indirect
                        ? own
                        : policy::Script(command, read_configs(command, script_directory_), parsed);
  }
}

void Gatherer::note_checkpoints(const policy::Recipes& recipes, const policy::ProbeNotes& notes) {
  for (const auto& trainer : notes.trainers) trainer_folders_.insert(trainer.output_dir);
  for (const auto& saved : notes.saved) saved_at_[saved.path] = std::max(saved_at_[saved.path], saved.at);
  CheckpointSearch search{.formats = recipes.checkpoints,
                          .script = facts_.script,
                          .directory = script_directory_,
                          .trainer_folders = trainer_folders_,
                          .since = facts_.run_started_at,
                          .world_size = facts_.world_size};
  std::set<std::string> folders;
  // A Trainer's files count only as whole checkpoints.
  for (const auto& [path, at] : facts_.trainer ? decltype(saved_at_)() : saved_at_) {
    search.saved.push_back({path, at});
    folders.insert(std::filesystem::path(path).parent_path().string());
  }
  facts_.saved_into = {folders.begin(), folders.end()};
  facts_.checkpoints = find_checkpoints(search);
}

double Gatherer::checkpointed_at() const {
  for (const auto& checkpoint : facts_.checkpoints | std::views::reverse) {
    if (checkpoint.defect.empty()) return checkpoint.written_at;
  }
  return 0;
}

}  // namespace safelaunch::facts
