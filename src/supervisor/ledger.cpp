#include "safelaunch/supervisor/ledger.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "safelaunch/bundle/codec.hpp"
#include "safelaunch/util/nesting.hpp"

// The codec finds each of these in its type's own namespace.
#define LEDGER_FIELD(name) visit(#name, value.name)

namespace safelaunch::policy {

void each_field(Assignment& value, auto&& visit) {
  LEDGER_FIELD(spelling);
  LEDGER_FIELD(value);
  LEDGER_FIELD(beside);
}

void each_field(BatchSize& value, auto&& visit) {
  LEDGER_FIELD(batch);
  LEDGER_FIELD(accumulation);
  LEDGER_FIELD(global_batch_kept);
  LEDGER_FIELD(may_take_fewer);
  LEDGER_FIELD(samples_per_step);
}

void each_field(GlobalBatch& value, auto&& visit) {
  LEDGER_FIELD(samples);
  LEDGER_FIELD(largest_batch);
}

void each_field(Resume& value, auto&& visit) {
  LEDGER_FIELD(checkpoint);
  LEDGER_FIELD(avoid);
  LEDGER_FIELD(enforced);
  LEDGER_FIELD(starts_over);
  LEDGER_FIELD(assignments);
}

void each_field(Adjustments& value, auto&& visit) {
  LEDGER_FIELD(assignments);
  LEDGER_FIELD(environment);
  LEDGER_FIELD(batch);
  LEDGER_FIELD(global_batch);
  LEDGER_FIELD(workers);
  LEDGER_FIELD(gloo);
  LEDGER_FIELD(debug);
  LEDGER_FIELD(gpus);
  LEDGER_FIELD(resume);
}

void each_field(PastAttempt& value, auto&& visit) {
  LEDGER_FIELD(adjustments);
  LEDGER_FIELD(remedy);
  LEDGER_FIELD(diagnosis);
  LEDGER_FIELD(worker_statuses);
  LEDGER_FIELD(healthy_for);
  LEDGER_FIELD(checkpointed_at);
}

void each_field(Decision& value, auto&& visit) {
  LEDGER_FIELD(relaunch);
  LEDGER_FIELD(adjustments);
  LEDGER_FIELD(remedy);
  LEDGER_FIELD(changes);
  LEDGER_FIELD(wait);
  LEDGER_FIELD(restart);
  LEDGER_FIELD(reason);
  LEDGER_FIELD(last_failure_is_ours);
  LEDGER_FIELD(exit_status);
}

void each_field(ParsedOption& value, auto&& visit) {
  LEDGER_FIELD(spelling);
  LEDGER_FIELD(value);
}

bundle::Names names_like(Worth /*unused*/) {
  return {"none", "unknown", "named", "weights", "optimizer", "framework"};
}

void each_field(Checkpoint& value, auto&& visit) {
  LEDGER_FIELD(format);
  LEDGER_FIELD(path);
  LEDGER_FIELD(directory);
  LEDGER_FIELD(written_at);
  LEDGER_FIELD(defect);
  LEDGER_FIELD(step);
  LEDGER_FIELD(attempt);
  LEDGER_FIELD(worth);
  LEDGER_FIELD(replaced);
  LEDGER_FIELD(never_finished);
}

void each_field(TrainerFacts& value, auto&& visit) {
  LEDGER_FIELD(output_dir);
  LEDGER_FIELD(starts_afresh);
  LEDGER_FIELD(batch);
  LEDGER_FIELD(accumulation);
}

/// The workload, the environment and the script are each launcher's own.
void each_field(Facts& value, auto&& visit) {
  LEDGER_FIELD(arguments_are_indirect);
  LEDGER_FIELD(probe_answers);
  LEDGER_FIELD(world_size);
  LEDGER_FIELD(trainer);
  LEDGER_FIELD(several_trainers);
  LEDGER_FIELD(checkpoints);
  LEDGER_FIELD(files);
  LEDGER_FIELD(world_sizes);
  LEDGER_FIELD(watches_files);
  LEDGER_FIELD(unseen_save);
  LEDGER_FIELD(started_afresh);
  LEDGER_FIELD(has_trained);
  LEDGER_FIELD(samples_per_step);
  LEDGER_FIELD(samples_per_batch);
  LEDGER_FIELD(features);
  LEDGER_FIELD(uses_lightning);
  LEDGER_FIELD(run_started_at);
  LEDGER_FIELD(failure_text);
  LEDGER_FIELD(asked_for_nccl);
  LEDGER_FIELD(crashed_in_torch_distributed);
  LEDGER_FIELD(uses_pipeline);
}

}  // namespace safelaunch::policy

namespace safelaunch::facts {

void each_field(Gatherer::Sighting& value, auto&& visit) {
  LEDGER_FIELD(arguments);
  LEDGER_FIELD(parsed);
  LEDGER_FIELD(directory);
  LEDGER_FIELD(likeness);
}

void each_field(Gatherer::Memory& value, auto&& visit) {
  LEDGER_FIELD(facts);
  LEDGER_FIELD(sighting);
  LEDGER_FIELD(script_is_final);
}

}  // namespace safelaunch::facts

namespace safelaunch::supervisor {

void each_field(Ledger& value, auto&& visit) {
  LEDGER_FIELD(attempts);
  LEDGER_FIELD(failures);
  LEDGER_FIELD(requeues);
  LEDGER_FIELD(history);
  LEDGER_FIELD(decision);
  LEDGER_FIELD(wait);
  LEDGER_FIELD(follows_failure);
  LEDGER_FIELD(healthy_for);
  LEDGER_FIELD(announcements);
  LEDGER_FIELD(wants_suggestion);
  LEDGER_FIELD(memory);
}

}  // namespace safelaunch::supervisor

#undef LEDGER_FIELD

namespace safelaunch::supervisor {
namespace {

constexpr int ledger_format = 1;

void check_ledger_numbers(const Ledger& ledger) {
  const auto within = [](int64_t number, int64_t least, int64_t most) {
    return number >= least && number <= most;
  };
  const auto trainer = ledger.memory.facts.trainer.value_or(policy::TrainerFacts{});
  constexpr int64_t many = 1 << 30;
  if (!within(ledger.attempts, 0, many) || !within(ledger.requeues, 0, many) ||
      !within(ledger.failures, 0, ledger.attempts) ||
      !within(std::ssize(ledger.history), ledger.wants_suggestion ? 1 : 0, ledger.failures) ||
      !within(ledger.decision.exit_status.value_or(1), 1, 255) || ledger.wait.count() < 0 ||
      !within(ledger.memory.facts.world_size, 0, many) || !within(trainer.batch, 0, many) ||
      !within(trainer.accumulation, 0, many))
    throw std::runtime_error("it is damaged (a number is out of range)");
}

}  // namespace

std::string ledger_json(Ledger ledger) {
  const bundle::Json file = {{"format", ledger_format}, {"ledger", bundle::write_value(std::move(ledger))}};
  return file.dump(-1, ' ', false, bundle::Json::error_handler_t::replace);
}

Ledger parse_ledger(std::string_view json) {
  if (json.size() > largest_ledger_bytes)
    throw std::runtime_error("it is larger than " + util::format_bytes(largest_ledger_bytes) +
                             ", which is the limit");
  try {
    const auto file = bundle::Json::parse(util::checked_json(json));
    if (const int format = file.at("format").get<int>(); format != ledger_format) {
      throw std::runtime_error(
          fmt::format("it has format {}, and this version reads {}", format, ledger_format));
    }
    if (!file.at("ledger").contains("attempts"))
      throw std::runtime_error("it is damaged (it counts no attempts)");
    auto ledger = bundle::read_value<Ledger>(file.at("ledger"));
    check_ledger_numbers(ledger);
    return ledger;
  } catch (const bundle::Json::exception& error) {
    throw std::runtime_error(fmt::format("it is damaged ({})", error.what()));
  }
}

}  // namespace safelaunch::supervisor
