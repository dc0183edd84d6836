#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "safelaunch/model/evidence.hpp"
#include "safelaunch/policy/decide.hpp"
#include "safelaunch/policy/probe_notes.hpp"

namespace safelaunch::facts {

/// Keeps a run's Facts up to date from one failed attempt to the next.
class Gatherer {
 public:
  /// Made before the first attempt starts, which is how it tells this run's checkpoints from older ones.
  Gatherer(model::Workload workload, model::Environment environment, std::filesystem::path directory);

  /// `adjustments` are those that the attempt ran with.
  void add_attempt(const policy::Recipes& recipes, const model::Evidence& evidence,
                   const model::Diagnosis& diagnosis, const policy::Adjustments& adjustments);

  [[nodiscard]] const policy::Facts& facts() const { return facts_; }
  /// When the newest complete checkpoint was written; 0 if there is none.
  [[nodiscard]] double checkpointed_at() const;

 private:
  void read_script(const policy::Recipes& recipes, const policy::ProbeNotes& notes);
  void note_checkpoints(const policy::Recipes& recipes, const policy::ProbeNotes& notes);

  policy::Facts facts_;
  std::filesystem::path launch_directory_;
  std::filesystem::path script_directory_;
  /// Once an attempt has run with other arguments, what the probe sees is no longer the user's own.
  bool script_is_final_ = false;
  std::set<std::string> trainer_folders_;
  std::map<std::string, double> saved_at_;
};

}  // namespace safelaunch::facts
