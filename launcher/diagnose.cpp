#include "safelaunch/diagnosis/diagnose.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "commands.hpp"
#include "progress_bar.hpp"
#include "safelaunch/bundle/evidence_file.hpp"
#include "safelaunch/bundle/log_files.hpp"
#include "safelaunch/bundle/signature_files.hpp"
#include "safelaunch/report/json.hpp"
#include "safelaunch/report/verdict.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::launcher {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view diagnose_usage =
    R"(usage: safelaunch diagnose [--json] [--signatures PATH] PATH... | -

Explains why a job failed, from its logs. The job need not have run under safelaunch.

  PATH               a log (plain, gzip or UTF-16), a folder of logs, or a run directory;
                     several are read as one job, and - is stdin
  --json             print the diagnosis as JSON
  --signatures PATH  also use the signatures in this TOML file or folder (SAFELAUNCH_SIGNATURES)
)";

struct DiagnoseRequest {
  bool help = false;
  bool json = false;
  std::vector<std::string> signature_paths;
  std::vector<fs::path> paths;
};

DiagnoseRequest read_diagnose_arguments(const Arguments& arguments) {
  DiagnoseRequest request;
  bool options = true;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (!options || *word == "-" || !word->starts_with('-')) {
      request.paths.emplace_back(*word);
    } else if (*word == "--") {
      options = false;
    } else if (*word == "-h" || *word == "--help") {
      request.help = true;
    } else if (*word == "--json") {
      request.json = true;
    } else if (word->starts_with("--signatures=")) {
      request.signature_paths.push_back(word->substr(word->find('=') + 1));
    } else if (*word == "--signatures") {
      if (++word == arguments.end()) throw util::UsageError("--signatures needs a file or a folder");
      request.signature_paths.push_back(*word);
    } else {
      const auto close = util::nearest(*word, {"--json", "--signatures", "--help"});
      throw util::UsageError(
          fmt::format("diagnose has no option {}{}", *word, close ? "; did you mean " + *close + "?" : ""));
    }
  }
  if (const char* more = std::getenv(bundle::signatures_variable)) {
    std::ranges::move(util::split(more, ':'), std::back_inserter(request.signature_paths));
  }
  if (request.paths.empty() && !request.help) {
    if (isatty(STDIN_FILENO) != 0) throw util::UsageError("diagnose needs a log, a folder, or - for stdin");
    request.paths.emplace_back("-");
  }
  return request;
}

void print_note(const std::string& text) {
  std::ignore = util::write_all(STDERR_FILENO, "safelaunch: " + util::printable(text, 4096) + "\n");
}

struct LogInput {
  fs::path path;
  uint64_t size = 0;
  /// The user named it, so failing to read it is an error and no mere note.
  bool named = false;
};

std::vector<LogInput> list_inputs(const std::vector<fs::path>& paths) {
  std::vector<LogInput> inputs;
  std::set<fs::path> seen;
  std::error_code error;
  const auto add = [&](const fs::path& path, bool named) {
    const uint64_t size = fs::file_size(path, error);
    const LogInput input{path, error ? 0 : size, named};
    const fs::path real = fs::canonical(path, error);
    if (seen.insert(error ? path : real).second) inputs.push_back(input);
  };
  for (const auto& path : paths) {
    if (path == "-" || !fs::is_directory(path, error)) {
      add(path, true);
      continue;
    }
    const auto found = bundle::find_logs(path);
    if (found.empty())
      throw std::runtime_error(path.string() + " holds no log (*.log, *.out, *.err, *.txt); name the files");
    for (const auto& log : found) add(log, false);
  }
  return inputs;
}

void keep_only_the_gravest(std::vector<model::Finding>& findings) {
  const auto gravest = std::ranges::min_element(findings, {}, [](const model::Finding& finding) {
    return std::pair(finding.severity < model::Severity::raised, finding.role);
  });
  if (gravest != findings.end()) findings = std::vector{std::move(*gravest)};
}

model::Evidence evidence_from_logs(const DiagnoseRequest& request) {
  // Shared among the files, so that many of them take no more memory than one.
  constexpr size_t all_findings = 8000;
  constexpr size_t fewest_findings = 9;
  const auto signatures = bundle::load_signatures(request.signature_paths);
  const auto inputs = list_inputs(request.paths);
  uint64_t total = 0;
  for (const auto& input : inputs) total += input.size;

  model::Evidence evidence;
  std::vector<std::string> notes;
  {
    ProgressBar bar(total);
    uint64_t done = 0;
    size_t kept = 0;
    for (const auto& input : inputs) {
      const size_t share =
          (all_findings - std::min(kept, all_findings)) / static_cast<size_t>(&inputs.back() - &input + 1);
      try {
        auto reading = bundle::read_log(signatures, input.path, std::max(share, fewest_findings),
                                        [&](uint64_t bytes) { bar.show(done + bytes); });
        if (!reading.damage.empty())
          notes.push_back(fmt::format("read only a part of {}: {}", reading.digest.source, reading.damage));
        if (kept > all_findings) keep_only_the_gravest(reading.digest.findings);
        kept += reading.digest.findings.size();
        if (!reading.empty) evidence.logs.push_back(std::move(reading.digest));
      } catch (const std::runtime_error& error) {
        if (input.named) throw;
        notes.emplace_back(error.what());
      }
      done += input.size;
    }
  }
  std::ranges::for_each(notes, print_note);
  if (!evidence.logs.empty()) return evidence;
  const std::string only = inputs[0].path == "-" ? "stdin" : inputs[0].path.string();
  throw std::runtime_error(!notes.empty() ? "no log could be read"
                           : inputs.size() > 1
                               ? "every log is empty"
                               : only + " is empty; errors go to stderr, so capture them with 2>&1");
}

std::optional<bundle::SavedRun> saved_run_of(const std::vector<fs::path>& paths) {
  if (paths.size() != 1) return std::nullopt;
  const fs::path& path = paths.front();
  return bundle::read_run_directory(path.filename() == "report.json" ? path.parent_path() : path);
}

std::string render(const std::optional<model::Diagnosis>& diagnosis, bool succeeded) {
  if (!diagnosis) {
    return succeeded
               ? "safelaunch: the job succeeded\n"
               : "safelaunch: no failure found\n\n"
                 "  If the job did fail, its error is elsewhere: in stderr, or in another rank's or node's "
                 "log.\n"
                 "  A job that hangs, or is killed together with its launcher, leaves no error at all.\n";
  }
  std::vector<report::Pointer> pointers;
  if (!diagnosis->evidence.empty() && diagnosis->evidence.front().line != 0) {
    const auto& quote = diagnosis->evidence.front();
    pointers.push_back({"Log", fmt::format("{}:{}", quote.source, quote.line)});
  }
  pointers.push_back({"Cause", fmt::format("{}, with {} confidence", name_of(diagnosis->cause),
                                           name_of(diagnosis->confidence))});
  const char* plain = std::getenv("NO_COLOR");
  return report::render_verdict(*diagnosis, pointers,
                                isatty(STDOUT_FILENO) != 0 && (plain == nullptr || *plain == '\0'));
}

}  // namespace

int diagnose_command(const Arguments& arguments) {
  DiagnoseRequest request = read_diagnose_arguments(arguments);
  std::string output(diagnose_usage);
  if (!request.help) {
    const auto run = saved_run_of(request.paths);
    const bool succeeded = run && run->outcome == "succeeded";
    if (run && run->outcome == "recovered") print_note("the job recovered; this is its last failure");
    if (run && run->outcome == "running") print_note("the job is still running, or its launcher was killed");
    if (run && request.paths[0].filename() == "report.json")
      request.paths[0] = fs::absolute(request.paths[0]).parent_path();
    const auto diagnosis =
        succeeded ? std::nullopt
                  : diagnosis::diagnose(run && run->evidence ? *run->evidence : evidence_from_logs(request));
    output = request.json ? report::diagnosis_json(diagnosis) : render(diagnosis, succeeded);
  }
  if (const auto error = util::write_all(STDOUT_FILENO, output))
    throw std::system_error(error, "cannot write to stdout");
  return 0;
}

}  // namespace safelaunch::launcher
