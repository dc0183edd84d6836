#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace safelaunch::policy {

/// Names of a script's settings, best first. Hyphens and underscores are alike, and a name that starts
/// with a dash matches only on the command line.
using Names = std::vector<std::string>;

/// How a training framework spells its batch.
struct Framework {
  std::string name;
  /// It applies if one of these is set or `command` matches; with neither, to any script.
  Names when;
  std::string command;
  Names batch;
  Names accumulation;
  /// Given only where the framework is known to take an accumulation setting that the command lacks.
  std::optional<int64_t> default_accumulation;
  /// With one of these set, the framework derives whichever of the other two is missing.
  Names global_batch;
  /// The accumulation counts the steps of all ranks together.
  bool accumulation_spans_ranks = false;
  /// It applies only where a running Trainer has taken `batch` and `accumulation` as they are.
  bool if_trainer_agrees = false;
  /// Settings that must stay equal to the batch, and to the accumulation.
  Names batch_mirrors;
  Names accumulation_mirrors;
  Names workers;
  /// A command before and after one step of smaller-batch on two ranks. The tests run these.
  std::vector<std::string> example;
};

/// How a framework writes checkpoints, and how it is told to continue from one.
struct CheckpointFormat {
  std::string name;
  Names when;
  /// Settings that name the folder to look in.
  Names directory;
  /// Globs below that folder.
  std::vector<std::string> patterns;
  /// In place of those: a glob for a file that any such folder holds.
  std::string holds;
  /// In a checkpoint that is a folder, the file written last.
  std::string marker;
  /// A glob for files of which every rank writes one.
  std::string per_rank;
  /// The setting that resumes, and its value: "{checkpoint}", "{directory}" or a fixed text.
  std::string option;
  std::string value = "{checkpoint}";
  /// The framework finds its newest checkpoint by itself.
  bool automatic = false;
  /// Some releases take the batch size from the checkpoint, which only the probe can prevent.
  bool restores_batch = false;
};

/// A condition under which an action would be useless or would change the job's results.
struct Veto {
  std::string name;
  /// "smaller-batch", "gloo", "resume", "fewer-workers" (from two DataLoader workers or more) or
  /// "no-workers".
  std::string action;
  /// Every condition that is given must hold. `value`, `command` and `failure` are regular expressions.
  Names option;
  std::string value;
  std::string command;
  std::string failure;
  std::string phase;
  /// One of Facts::features.
  std::string uses;
  /// It holds only for a step that changes the global batch.
  bool if_global_batch_changes = false;
  /// The veto lapses if the option's value divides the new batch times the number of ranks.
  bool unless_it_divides_batch = false;
  std::string reason;
};

struct Recipes {
  std::vector<Framework> frameworks;
  std::vector<CheckpointFormat> checkpoints;
  std::vector<Veto> vetoes;
};

/// Those of policies/recipes/.
const Recipes& builtin_recipes();

/// Makes --batch-arg and --accum-arg the only names for what they name. Either may be empty.
void use_own_names(Recipes& recipes, const std::string& batch, const std::string& accumulation);

}  // namespace safelaunch::policy
