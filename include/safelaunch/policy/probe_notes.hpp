#pragma once

#include <optional>
#include <string>
#include <vector>

#include "safelaunch/policy/decide.hpp"

// Both directions of the exchange with the probe's relaunch module.
namespace safelaunch::policy {

inline constexpr const char* probe_orders_variable = "SAFELAUNCH_PROBE_ORDERS";

/// The value of that variable. `arguments` are the script's arguments after the rewrite.
std::string probe_orders(const Adjustments& adjustments, const Facts& facts,
                         const std::vector<std::string>& arguments);

/// A Python process of the job, as it was before the probe changed anything.
struct PythonProcess {
  std::vector<std::string> argv;
  std::string directory;
  std::vector<ParsedOption> parsed;
};

/// What the probe saw in one attempt.
struct ProbeNotes {
  /// In the order of their start, with those that have the same arguments counted once.
  std::vector<PythonProcess> processes;
  std::vector<TrainerFacts> trainers;
  /// The Trainer's settings that vetoes look at.
  std::vector<ParsedOption> trainer_options;
  std::set<std::string> features;
  /// How often one process called Lightning's fit().
  int lightning_fits = 0;
  int world_size = 0;
  bool asked_for_nccl = false;
  bool uses_pipeline = false;
  bool arguments_were_rewritten = false;
  std::string refusal;
};

/// Skips any note that it cannot read.
ProbeNotes read_probe_notes(const std::vector<std::string>& notes);

}  // namespace safelaunch::policy
